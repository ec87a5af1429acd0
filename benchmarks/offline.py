"""Keeps what a benchmark runs off the network."""

import fcntl
import multiprocessing
import os
import socket
import struct
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def leave_network():
    """Moves this process into a network with loopback only."""
    uid, gid = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWUSER if uid else os.CLONE_NEWNET)
    if uid:
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def offline(function, *arguments):
    """Calls the function in a child process that has left the network, and returns its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), leave_network) as child:
        return child.submit(function, *arguments).result()
