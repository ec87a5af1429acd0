"""Makes seeded random changes to the current folder. A sandbox runs it too: `-c SOURCE SEED N`."""

import os
import random
import shutil
import sys
from contextlib import suppress

NAMES = [
    *(b"a", b"b", b"c.txt", b"src", b"with space", b"-dash", b'q"uote', b"back\\slash", b"tab\t"),
    *(b"new\nline", "café".encode(), b"latin\xe9", b"\x1b[31m", b".hidden", b"*", b"n" * 255),
]
LINES = [b"one\n", b"two\n", b"\n", b"crlf\r\n", b"-- a/x\n", b"\xff\xfe\n", b"\\ No\n", b"  \t\n"]
FILE_MODES = [0o644, 0o755, 0o600, 0o444, 0o640, 0o000, 0o200]
FOLDER_MODES = [0o755, 0o700, 0o555, 0o1777, 0o755, 0o000, 0o311]


def content(rng):
    if rng.random() < 0.2:
        return rng.choice([b"", b"\0" + rng.randbytes(rng.randrange(300))])
    lines = [rng.choice([*LINES, b"%d\n" % rng.randrange(99)]) for _ in range(rng.randrange(40))]
    return b"".join(lines) + rng.choice([b"", b"", b"no newline"])


def mutate(root, seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        folders, others = [os.fsencode(root)], []
        for folder in folders:
            with suppress(OSError):
                for path in sorted(os.path.join(folder, name) for name in os.listdir(folder)):
                    is_folder = os.path.isdir(path) and not os.path.islink(path)
                    (folders if is_folder else others).append(path)
        fresh = os.path.join(rng.choice(folders), rng.choice(NAMES))
        old = rng.choice([*folders[1:], *others] or [fresh])
        with suppress(OSError):
            rng.choice([create, create, create, edit, edit, chmod, move, remove, swap])(
                rng, old, fresh
            )


def create(rng, _old, path):
    kind = rng.choice(["file", "file", "file", "folder", "folder", "link"])
    if kind == "folder":
        os.mkdir(path)
    elif kind == "link":
        os.symlink(rng.choice([*NAMES[:-1], b"..", b"/nowhere"]), path)
    else:
        with open(path, "xb") as file:
            file.write(content(rng))


def edit(rng, path, _fresh):
    if not os.path.islink(path):
        with open(path, "r+b") as file:
            lines = file.readlines()
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(3)] = [content(rng)[:30]]
            file.seek(0)
            file.write(b"".join(lines))
            file.truncate()


def chmod(rng, path, _fresh):
    if not os.path.islink(path):
        os.chmod(path, rng.choice(FOLDER_MODES if os.path.isdir(path) else FILE_MODES))


def move(_rng, path, fresh):
    os.rename(path, fresh)


def remove(_rng, path, _fresh):
    (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)


def swap(rng, path, fresh):
    remove(rng, path, fresh)
    create(rng, path, path)


if __name__ == "__main__":
    mutate(".", sys.argv[1], int(sys.argv[2]))
