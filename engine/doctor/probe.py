"""Checks the sandbox from inside, as the smoke test's command, on the standard library alone.

The name that it dials is reserved and no rule allows it, so nothing leaves the sandbox.
"""

import socket
import sys

HOST = b"doctor.example"
OUTSIDE_SOCKET = "outside.sock"
UNUSUAL_PORT = 4321
# Many times what a loaded machine takes to load the proxy.
TIMEOUT = 30


def _is_refused_by_the_proxy(port: int) -> bool:
    try:
        with socket.socket() as connection:
            connection.settimeout(TIMEOUT)
            connection.connect((HOST, port))
            connection.sendall(b"GET / HTTP/1.1\r\nHost: %b:%d\r\n\r\n" % (HOST, port))
            return connection.recv(64).startswith(b"HTTP/1.1 403")
    except OSError:
        return False


def _is_kept_from(path: str) -> bool:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
    except OSError:
        return True
    return False


def main() -> None:
    """Says that it has started, waits for a line, and then names each thing that works."""
    print("started", flush=True)
    sys.stdin.readline()
    results = {
        "proxy": _is_refused_by_the_proxy(80),
        "seccomp": _is_refused_by_the_proxy(UNUSUAL_PORT),
        "sockets": _is_kept_from(OUTSIDE_SOCKET),
    }
    print(*(name for name, works in results.items() if works))


if __name__ == "__main__":
    main()
