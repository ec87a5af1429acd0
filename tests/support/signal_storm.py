"""Makes each call that init intercepts, under a storm of signals: `python THIS COUNT`.

The handlers lack SA_RESTART, and the calls go straight to the C library, so nothing retries them.
It prints, as JSON, how many calls of each kind failed and how many signals were handled.
"""

import ctypes
import errno
import json
import os
import signal
import socket
import struct
import sys
import threading
import time
from collections import Counter

SIGNALS = (signal.SIGCHLD, signal.SIGUSR1, signal.SIGINT, signal.SIGRTMIN)
libc = ctypes.CDLL(None, use_errno=True)
counts = Counter(signals=0)


def attempt(name, *arguments, expected=0):
    result = getattr(libc, name)(*arguments)
    if result < 0 and ctypes.get_errno() != expected:
        counts[f"{name}: {errno.errorcode[ctypes.get_errno()]}"] += 1
    return result


def one_of_each(name):
    address = struct.pack("H", socket.AF_UNIX) + name
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        attempt("bind", server.fileno(), address, len(address))
        attempt("listen", server.fileno(), 1)
        attempt("connect", client.fileno(), address, len(address))
    attempt("rename", name, name + b".new")
    attempt("unlink", name + b".new")
    libc.close(attempt("open", name + b".file", os.O_WRONLY | os.O_CREAT, 0o600))
    attempt("execv", b"/absent", (ctypes.c_char_p * 2)(b"absent"), expected=errno.ENOENT)


def work(count, name):
    for _ in range(count):
        one_of_each(name)


def send_signals(target, pause):
    while os.getppid() == target:
        for number in SIGNALS:
            os.kill(target, number)
            time.sleep(pause)


def main(count):
    os.chdir("/tmp")
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]) | {signal.SIGUSR2}
    for number in (*SIGNALS, signal.SIGALRM):
        signal.signal(number, lambda *_: counts.update(["signals"]))
    began = time.monotonic()
    work(10, b"main")
    # Two signals for each round of calls: any faster, and an emulated machine does nothing else.
    pause, target = max((time.monotonic() - began) / 20, 0.0002), os.getpid()
    if not (sender := os.fork()):
        send_signals(target, pause)
        os._exit(0)
    signal.setitimer(signal.ITIMER_REAL, 5 * pause, 5 * pause)
    work(count // 2, b"main")
    beside = threading.Thread(target=work, args=(count // 4, b"thread"))
    beside.start()
    work(count // 4, b"main")
    beside.join()
    signal.setitimer(signal.ITIMER_REAL, 0)
    os.kill(sender, signal.SIGKILL)
    os.waitpid(sender, 0)
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == blocked
    print(json.dumps(counts))


if __name__ == "__main__":
    main(int(sys.argv[1]))
