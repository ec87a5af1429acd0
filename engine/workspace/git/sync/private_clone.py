"""Makes the private copy of a repository: its state and settings, and none of its secrets."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from ..command import GitError, lines
from ..config import render
from ..directory import Directory
from ..user_setup.settings import user_setup
from . import refs
from .host_repository import HostRepository
from .state import LOG_TAIL, GitState, Key, SavedRepository

# The sandbox gets the reflogs that changed last, and the end of each.
_LOG_COUNT, _LOG_SIZE = 256, 1 << 20
# Older LFS files are on the server as a rule, and a push then does not read them.
_LFS_LINK_LIMIT = 1000
LFS_FOLDER = "lfs/objects"

type Reflogs = dict[tuple[Path, str], bytes]
"""Maps a git directory and a ref's name to its log."""


def read_logs(host: HostRepository) -> Reflogs:
    """Returns the reflogs for the sandbox. Raises if one of the host's is a link."""
    layout = host.layout
    names = [(checkout.git_dir, "HEAD") for checkout in layout.shown]
    if layout.is_reftable:
        heads = [refs.target(host.state.get(Key(git_dir, "ref", name))) for git_dir, name in names]
        names += [(layout.common, branch) for branch in heads if branch]
    else:
        changed: list[tuple[int, str]] = []
        for folder, files in Directory(layout.common).walk("logs"):
            for name in (f"{folder}/{file}" for file in files):
                if not stat.S_ISREG((found := os.lstat(f"{layout.common}/{name}")).st_mode):
                    raise GitError(f"{layout.common / name} is a link")
                changed += [(found.st_mtime_ns, name[5:])] if refs.is_shared(name[5:]) else []
        names += [(layout.common, name) for _, name in sorted(changed)[-_LOG_COUNT:]]
    names += [(layout.common, refs.STASH)] if host.state.of_kind(layout.common, "stash") else []
    logs = {(git_dir, name): host.log(git_dir, name, _LOG_SIZE) for git_dir, name in names}
    return {key: refs.without_credentials(log) for key, log in logs.items() if log}


def entry_files(real: Path, is_shown: bool) -> dict[str, bytes]:
    """Returns the files that make a private folder stand for a worktree's real git directory."""
    contents = {
        "commondir": b"../..\n",
        "gitdir": os.fsencode(f"{Directory(real).line('gitdir')}\n"),
    }
    if not is_shown:
        contents["locked"] = b"outside the sandbox"
    elif os.path.exists(real / "locked") and Directory(real).line("locked") != "initializing":
        contents["locked"] = b""
    return contents


def create_private_dir(
    saved: SavedRepository, host: HostRepository, logs: Reflogs, place: Path, workspace: Path
) -> None:
    """Fills `place`, which no sandbox has yet, with the state that `host` has read."""
    common, state = host.layout.common, host.state
    write_state(host, logs, place)
    (place / "config").write_bytes(render(host.config(common, "config")))
    (place / "objects/info/alternates").write_bytes(saved.alternates)
    link_lfs_files(common, Directory(place), saved.alternates)
    user_setup(workspace).copy_hooks(common, place / "hooks")
    heads = (log[-LOG_TAIL * 2 :] for (_, name), log in logs.items() if name == "HEAD")
    saved.logged = {oid for log in heads for oid, _ in refs.parse_log(log)}
    saved.host, saved.private = state, GitState(dict(state.values), dict(state.indexes))


def write_state(host: HostRepository, logs: Reflogs, place: Path) -> None:
    """Writes what `host` has read as a git directory that lacks objects, hooks and `config`."""
    layout, state = host.layout, host.state
    common, contents = layout.common, dict[tuple[Path, str], bytes]()
    stash = [*state.of_kind(common, "stash")]
    packed = {refs.STASH: stash[-1]} if stash else {}
    for (git_dir, kind, name), value in state.values.items():
        if kind == "ref" and refs.is_shared(name) and not value.startswith(refs.SYMBOLIC):
            packed[name] = value
        elif kind in ("ref", "operation", "file"):
            contents[git_dir, name] = os.fsencode(f"{value}\n" if kind == "ref" else value)
    contents[common, "packed-refs"] = refs.render_packed(packed)
    if shallow := state.of_kind(common, "shallow"):
        contents[common, "shallow"] = lines([*shallow]).encode()
    for git_dir, _, is_shown in layout.checkouts:
        if is_shown and (entries := host.config(git_dir, "config.worktree")):
            contents[git_dir, "config.worktree"] = render(entries)
        if git_dir != common:
            contents |= {(git_dir, n): text for n, text in entry_files(git_dir, is_shown).items()}
    contents |= {(git_dir, f"logs/{name}"): log for (git_dir, name), log in logs.items()}
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info"):
        (place / name).mkdir(parents=True, exist_ok=True)
    for (git_dir, name), content in contents.items():
        file = place / git_dir.relative_to(common) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    for git_dir, index in state.indexes.items():
        if index.content:
            file = place / git_dir.relative_to(common) / "index"
            file.write_bytes(index.expanded or index.content)
            os.utime(file, ns=(index.modified_ns, index.modified_ns))


def link_lfs_files(real: Path, private: Directory, alternates: bytes) -> None:
    """Links to the newest files in the read-only mount, which the alternates file locates.

    Git LFS looks beside an alternate by itself when it checks a file out, but not when it pushes.
    """
    mount = Path(os.fsdecode(alternates.partition(b"\n")[0])).parent
    found: list[tuple[int, str, str]] = []
    with suppress(OSError):
        for folder, names in Directory(real).walk(LFS_FOLDER):
            found += ((os.lstat(f"{real}/{folder}/{n}").st_mtime_ns, folder, n) for n in names)
    for _, folder, name in sorted(found)[-_LFS_LINK_LIMIT:]:
        if not os.path.lexists(f"{private.path}/{folder}/{name}"):
            with suppress(OSError), private.opened(folder, create=True) as fd:
                os.symlink(mount / folder / name, name, dir_fd=fd)
