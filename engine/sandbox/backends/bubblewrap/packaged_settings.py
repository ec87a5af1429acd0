"""Shows the parts of /etc that are still as their packages shipped them, and so hold no secret.

A mount for each would slow every start. So they are copied to one folder, which all runs share,
and the sandbox's /etc has links to it. The packages' checksums are dpkg's.
"""

import hashlib
import marshal
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ....guest.nofollow import settled_time
from ....model import guest_paths
from ....util import paths

INSIDE = guest_paths.ROOT / "etc"

_ETC, _DATABASE = "/etc", "/var/lib/dpkg/status"
_CONFFILE = rb"\n /etc/(\S+) ([0-9a-f]{32})"

type _Tree = dict[str, os.stat_result]
"""The files, folders and links of one entry of /etc, by their paths below it."""


def folder() -> Path:
    return paths.make_private(paths.state_dir() / "etc")


def link(etc: Path, places: Iterable[Path]) -> None:
    """Makes the links in the sandbox's own /etc, but none over the places of mounts and rules."""
    taken = {"".join(at.parts[2:3]) for at in places if at.parts[1:2] == ("etc",)}
    if "" in taken:
        return
    with suppress(OSError):
        for name in _update(taken):
            os.symlink(f"{INSIDE}/{name}", f"{etc}/{name}")


def _update(taken: set[str]) -> list[str]:
    """Brings the copies up to date, and returns their names, but for those that are taken.

    An entry that was found changed is looked at again only after the next installation.
    """
    index = folder().with_suffix(".index")
    with paths.locked(index):
        read_at, before = 0, dict[str, int]()
        with suppress(EOFError, ValueError, TypeError):
            read_at, before = marshal.loads(index.read_bytes())
        stamps, sums = before.copy(), dict[str, str]()
        if (installed_at := os.stat(_DATABASE).st_ctime_ns) != read_at:
            sums = _checksums()
            stamps = {path.partition("/")[0]: 0 for path in sums} | before
        for name in stamps.keys() - taken:
            tree = dict(_walk(name))
            times = tuple(map(settled_time, tree.values()))
            if not all(times) or hash(times) != stamps[name]:
                stamps[name] = hash(times)
                if not _copy(name, tree, sums := sums or _checksums()):
                    del stamps[name]
        if (installed_at, stamps) != (read_at, before):
            index.write_bytes(marshal.dumps((installed_at, stamps)))
    return [*stamps.keys() - taken]


def _checksums() -> dict[str, str]:
    rows = re.findall(_CONFFILE, Path(_DATABASE).read_bytes())
    return {os.fsdecode(path): digest.decode() for path, digest in rows}


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    waiting = [top]
    for path in waiting:  # It grows meanwhile.
        with suppress(OSError):
            yield path, (found := os.lstat(f"{_ETC}/{path}"))
            if stat.S_ISDIR(found.st_mode):
                waiting += (f"{path}/{name}" for name in sorted(os.listdir(f"{_ETC}/{path}")))


def _copy(name: str, tree: _Tree, sums: dict[str, str]) -> bool:
    """Renews an entry's copy, or removes it if the entry has changes. Returns whether it stays."""
    copies, contents = folder(), _contents(tree, sums)
    with suppress(FileNotFoundError):
        if stat.S_ISDIR((old := copies / name).lstat().st_mode):
            shutil.rmtree(old)
        else:
            old.unlink()
    for path, content in contents.items():
        copy, mode = copies / path, tree[path].st_mode
        if stat.S_ISLNK(mode):
            copy.symlink_to(os.fsdecode(content))
            continue
        copy.mkdir() if stat.S_ISDIR(mode) else copy.write_bytes(content)
        copy.chmod(mode & 0o777 | stat.S_IWUSR)
    return bool(contents)


def _contents(tree: _Tree, sums: dict[str, str]) -> dict[str, bytes]:
    """Returns each file's bytes and each link's target, or nothing unless all is as shipped."""
    files = {path for path, found in tree.items() if stat.S_ISREG(found.st_mode)}
    if not files <= sums.keys() or not all(each.st_mode & stat.S_IROTH for each in tree.values()):
        return {}
    contents: dict[str, bytes] = {}
    for path, found in tree.items():
        source = Path(_ETC, path)
        if path in files:
            contents[path] = source.read_bytes()
            if hashlib.md5(contents[path], usedforsecurity=False).hexdigest() != sums[path]:
                return {}
        elif stat.S_ISLNK(found.st_mode):
            contents[path] = os.fsencode(os.path.normpath(source.parent / source.readlink()))
        elif stat.S_ISDIR(found.st_mode):
            contents[path] = b""
    return contents
