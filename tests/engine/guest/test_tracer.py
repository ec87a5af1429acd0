"""A signal ends no call that it would not end outside, and debuggers work beside init's tracing."""

import json
import sys
from pathlib import Path

from support import signal_storm
from support.backends import need

WATCH_FILES = "--rule=fs deny .env"
HANDLER = "signal.signal(signal.SIGUSR1, lambda *_: None)\n"
TRACER = """
def tracer(pid="thread-self"):
    return open(f"/proc/{pid}/status").read().partition("TracerPid:")[2].split()[0]
"""


def test_no_call_fails_under_a_storm_of_signals(each_sandbox):
    code = Path(signal_storm.__file__).read_text()
    counts = json.loads(each_sandbox.run([sys.executable, "-c", code, "400"], WATCH_FILES))
    assert counts.pop("signals") > 10
    assert counts == {}


def test_a_shell_can_exec_as_its_job_ends(sandboxed):
    each = "sh -c 'echo up >/dev/null & exec /bin/true' || echo failed"
    assert sandboxed(f"for i in $(seq 400); do {each}; done; echo done").stdout == "done\n"


def test_a_process_is_traced_from_its_handler_to_its_next_program(each_sandbox):
    code = f"""{TRACER}
def show(): print(tracer(), flush=True)
go = threading.Event(); (earlier := threading.Thread(target=lambda: go.wait() and show())).start()
show()
{HANDLER}
show(); go.set(); earlier.join()
(later := threading.Thread(target=show)).start(); later.join()
if not os.fork(): show(); os._exit(7)
print(os.wait()[1] >> 8, flush=True)
grep = ["grep", "TracerPid", "/proc/self/status"]
threading.Thread(target=os.execvp, args=["grep", grep]).start()
"""
    assert each_sandbox.python(code) == ["0", "1", "1", "1", "1", "7", "TracerPid:", "0"]


def test_a_new_program_blocks_only_the_signals_that_its_starter_blocked(each_sandbox):
    code = """
signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGHUP])
signal.signal(signal.SIGWINCH, lambda *_: None)
for _ in range(50):
    if not (child := os.fork()):
        os.execv("/bin/grep", ["grep", "SigBlk", "/proc/self/status"])
    while not os.waitpid(child, os.WNOHANG)[0]: os.kill(child, signal.SIGWINCH); time.sleep(1e-5)"""
    assert each_sandbox.python(code) == ["SigBlk:", f"{1:016x}"] * 50


def test_a_signal_still_ends_a_call_that_really_waits(each_sandbox):
    code = """
os.mkfifo("/tmp/fifo")
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(0, 0.1, 0.1)
for flags in os.O_RDONLY, os.O_WRONLY:
    print(outcome(lambda: checked(libc.open(b"/tmp/fifo", flags))))
signal.setitimer(0, 0)"""
    assert each_sandbox.python(code, "--rule=fs allow_read .") == ["EINTR", "EINTR"]


def test_job_control_reaches_a_traced_process(each_sandbox):
    code = f"""{HANDLER}
reader, writer = os.pipe()
if not (child := os.fork()): os.read(reader, 1); os._exit(3)
os.kill(child, signal.SIGSTOP); print(os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]))
os.kill(child, signal.SIGCONT); print(os.WIFCONTINUED(os.waitpid(child, os.WCONTINUED)[1]))
os.write(writer, b"."); print(os.wait()[1] >> 8)"""
    assert each_sandbox.python(code) == ["True", "True", "3"]


def test_a_debugger_takes_a_process_over(each_sandbox):
    code = f"""{TRACER}{HANDLER}
TRACEME, ATTACH, SEIZE = 0, 16, 0x4206
for request in TRACEME, ATTACH, SEIZE:
    if not (child := os.fork()):
        if request == TRACEME: checked(libc.ptrace(request, 0, 0, 0)); os.kill(os.getpid(), 19)
        time.sleep(600)
    if request == TRACEME: os.waitpid(child, 0)
    else: checked(libc.ptrace(request, child, 0, 0))
    print(tracer(child) == str(os.getpid())); os.kill(child, signal.SIGKILL)"""
    assert each_sandbox.python(code) == ["True"] * 3


def test_strace_and_gdb_start_and_attach_to_a_shell(sandboxed):
    need("strace", "gdb")
    script = """
    strace -f -e trace=execve sh -c '/bin/true; /bin/true' 2>&1 | grep -c 'execve("/bin/true'
    gdb -nx -batch -ex run --args sh -c 'exit 9' 2>&1 | grep -o 'exited with code 011'
    mkfifo /tmp/up
    sh -c 'echo $$ >/tmp/up; sleep 600; true' & read shell </tmp/up
    grep TracerPid /proc/$shell/status
    gdb -nx -batch -p $shell -ex 'print $pc != 0' 2>&1 | grep -F '$1'"""
    assert sandboxed(script).stdout.splitlines() == [
        "2",
        "exited with code 011",
        "TracerPid:\t1",
        "$1 = 1",
    ]
