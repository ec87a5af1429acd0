"""Finds the user that an image names, and gives an image's volumes to a user of the host.

It reads the image's own files, since the C library's look-up would load the image's code into init.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from .probes import mount_id

# Far longer than any real list of users.
_FILE_LIMIT = 1 << 24
_LARGEST_ID = (1 << 31) - 1
# Docker and Podman keep a volume's files in a folder of this name.
_VOLUME_ROOT = b"/_data"


class ImageUser:
    """Resolves `USER[:GROUP]`, by names or numbers, as Docker does. Raises OSError if it cannot."""

    def __init__(self, named: str) -> None:
        user, _, group = named.partition(":")
        self.uid, account = _find("passwd", user or "0")
        self.home = "".join(account[5:6]) or "/"
        self.gid = int(account[3]) if account and account[3].isdecimal() else 0
        others: list[int] = []
        if group:
            self.gid = _find("group", group)[0]
        elif account:
            others = [int(at[2]) for at in _entries("group") if account[0] in at[3].split(",")]
        self.groups = sorted({self.gid, *others})


def _find(file: str, word: str) -> tuple[int, list[str]]:
    """Returns the id for a name or a number, and the fields of its line. A number needs none."""
    for fields in _entries(file):
        if word == fields[2 if word.isdecimal() else 0]:
            return int(fields[2]), fields
    if not word.isdecimal() or int(word) > _LARGEST_ID:
        raise OSError(f"the image's /etc/{file} has no {word!r} to run as")
    return int(word), []


def _entries(name: str) -> Iterator[list[str]]:
    with suppress(OSError), open(os.open(f"/etc/{name}", os.O_NONBLOCK), "rb") as file:
        for line in os.fsdecode(file.read(_FILE_LIMIT) or b"").splitlines():
            if len(fields := line.split(":")) > 3 and fields[2].isdecimal():
                yield fields


def give_volumes(volumes: list[str], uid: int, gid: int) -> None:
    """Makes the user the owner of each volume's files, and of nothing that is mounted within it."""
    if not volumes:
        return
    with open("/proc/self/mountinfo", "rb") as table:
        real = {line[0] for line in map(bytes.split, table) if line[3].endswith(_VOLUME_ROOT)}
    for top in map(os.path.realpath, volumes):
        with suppress(OSError):  # The command then says what it cannot write.
            if os.stat(top).st_uid != uid and (mount := mount_id(top)) in real:
                for folder, folders, files in os.walk(top):
                    folders[:] = [at for at in folders if mount_id(f"{folder}/{at}") == mount]
                    for name in (*folders, *files):
                        if mount_id(f"{folder}/{name}") == mount:
                            os.lchown(f"{folder}/{name}", uid, gid)
                os.chown(top, uid, gid)  # Last, so that an interrupted change is taken up again.
