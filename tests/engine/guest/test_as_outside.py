"""Answers of the kernel that other projects' tests found to differ inside."""

import os

from support.checkpoints import one_backend

OTHER_IDS = """
import os
open("file", "w").close()
os.chown("file", os.getuid(), -1), os.setuid(os.getuid())
for call in (
    lambda: os.chown("file", 4321, -1),
    lambda: os.chown(os.open("file", 0), -1, 4321),
    lambda: os.chown("file", 4321, 4321, dir_fd=os.open(".", 0)),
    lambda: os.setuid(4321),
    lambda: os.setresgid(-1, -1, 4321),
    lambda: os.chown("absent", 4321, -1),
):
    try:
        call()
    except OSError as error:
        print(type(error).__name__)
"""


def test_another_user_or_group_is_not_permitted(python):
    assert python(OTHER_IDS).stdout.split() == ["PermissionError"] * 5 + ["FileNotFoundError"]


@one_backend
def test_a_change_of_owner_that_works_outside_is_explained(sandboxed):
    result = sandboxed("touch file; chown 4321 file")
    assert ("only your user and your main group" in result.stderr) == (os.getuid() == 0)


def test_each_address_belongs_to_an_interface(python):
    code = """import fcntl, socket
try:
    fcntl.ioctl(socket.socket(), 0x8915, b"lo:0".ljust(40, b"\\0"))  # SIOCGIFADDR
except OSError:
    print(socket.gethostbyname("a.test"))"""
    assert python(code).stdout.startswith("28.18.")


@one_backend
def test_a_check_of_a_denied_port_is_in_the_summary(python):
    code = "import os, socket; socket.create_connection(('db.test', 5432)); os._exit(0)"
    assert 'allow with: net allow_tcp "db.test:5432"' in python(code).stderr
