"""Brings a sandbox's objects to the host, through a staging repository that it cannot see."""

import errno
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..command import Git, GitError, init_repository, lines
from ..directory import Directory, if_readable
from . import refs
from .state import SavedRepository, Updates, objects_of

COPIES = "crenel"
"""The folder in a private git directory for copies of the host's objects."""
# Fewer objects than this are stored loose, as `git fetch` stores them.
_UNPACK_LIMIT = 100
# Flaws that old histories have, and that cannot harm.
_HARMLESS = """badDate badDateOverflow badEmail badName badTimezone badTagName badFilemode
    missingEmail missingNameBeforeEmail missingSpaceBeforeDate missingSpaceBeforeEmail
    missingTaggerEntry zeroPaddedDate zeroPaddedFilemode"""
_STRICT = "--strict=" + ",".join(f"{flaw}=ignore" for flaw in _HARMLESS.split())
_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.idx")
_LFS_FILE = re.compile(r"lfs/objects/([0-9a-f]{2})/([0-9a-f]{2})/\1\2[0-9a-f]{60}")
_CHUNK = 1 << 20
_COPY_ATTEMPTS = 4


class StagingRepository:
    """Holds copies of the sandbox's objects, so that git can check them undisturbed."""

    _pack_options: tuple[str, ...] = ("--local",)
    """What it borrows is the host's own, and is not sent."""

    def __init__(self, saved: SavedRepository, host: Git) -> None:
        self._layout, self._private, self._host = saved.layout, saved.private_dir, host
        self._staging = saved.folder / "staging"
        self.git = Git(host.program, self._staging)
        self._copied: set[str] = set()

    def stage(self) -> Path:
        """Copies the sandbox's new object files. Returns a folder with them and the host's."""
        source, target = self._private.below("objects"), Directory(self._staging / "objects")
        if not self._copied:
            init_repository(self._staging, self._layout.algorithm, self._layout.common / "objects")
        # A `git gc` in the sandbox may move objects into a new pack while they are being copied.
        for _ in range(_COPY_ATTEMPTS):
            inner = [name for name, is_dir in source.names().items() if is_dir and len(name) == 2]
            listed = (f"{each}/{file}" for each in [*inner, "pack"] for file in source.names(each))
            new = {name for name in listed if _OBJECT_FILE.fullmatch(name)} - self._copied
            for name in new:
                with if_readable():
                    if name.endswith(".idx"):
                        copy_file(source, target, name.removesuffix("idx") + "pack")
                    copy_file(source, target, name)
                    self._copied.add(name)
            if new <= self._copied:
                break
        return target.path

    def parents(self, commits: Iterable[str]) -> dict[str, list[str]]:
        """Returns the parents that each commit names, whether or not they are there."""
        found = [oid for oid, kind in self.git.look_up(commits).values() if kind == "commit"]
        query = "rev-list", "--no-walk", "--parents", "--ignore-missing", "--stdin"
        env = {"GIT_SHALLOW_FILE": ""}
        listing = self.git.run(*query, stdin=lines(found), env=env) if found else ""
        return {oid: parents for oid, *parents in map(str.split, listing.splitlines())}

    def is_ancestor(self, older: str, newer: str) -> bool:
        with suppress(GitError):
            return not self.git.run(
                "rev-list", "-1", older, f"^{newer}", "--", env=self._shallow_env()
            )
        return False

    def set_shallow(self, commits: Iterable[str]) -> None:
        """Names the commits whose parents the host is to do without."""
        (self._staging / "boundary").write_text(lines(sorted(commits)))

    def transfer(self, tips: set[str], known: set[str]) -> None:
        """Gives the host all that `tips` lead to, or raises. It has all that `known` lead to."""
        if not (tips := tips - known):
            return
        revisions, env = lines([*tips, *(f"^{oid}" for oid in known)]), self._shallow_env()
        is_partial = self._layout.is_partial
        missing = ["--missing=allow-any"] if is_partial else []
        walk = "rev-list", "--objects", "--stdin"
        # Only `rev-list` can pass over a tree that a partial clone lacks.
        listing = self.git.run(*walk, *missing, stdin=revisions, env=env)
        options = *self._pack_options, "--stdout", "--quiet", "--delta-base-offset"
        name = ""
        with open(self._staging / "transfer", "w+b", buffering=0) as pack:
            try:
                self.git.run("pack-objects", *options, stdin=listing, stdout=pack, env=env)
                count = int.from_bytes(os.pread(pack.fileno(), 4, 8))
                pack.seek(0)
                if count and is_partial:  # `--strict` would also ask for the blobs that it lacks.
                    name = self._host.run(
                        "index-pack", "--stdin", "--fsck-objects", stdin=pack, env=env
                    )
                elif count >= _UNPACK_LIMIT:
                    self._host.run("index-pack", "--stdin", _STRICT, stdin=pack, env=env)
                elif count:
                    self._host.run("unpack-objects", "-q", _STRICT, stdin=pack, env=env)
            finally:
                pack.truncate(0)
        # Staging has no remote, so git tries to fetch nothing that the host's objects lack.
        env["GIT_OBJECT_DIRECTORY"] = str(self._layout.common / "objects")
        try:
            self.git.run(*walk, "--quiet", stdin=revisions, env=env)
        except GitError:
            if not is_partial:
                raise
            self.git.run(*walk, "--quiet", *missing, stdin=revisions, env=env)
            if name:  # What is missing was left on the server by a fetch in the sandbox.
                (self._layout.common / f"objects/pack/pack-{name.split()[1]}.promisor").touch()

    def keep_refused(self, refused: Updates) -> Path:
        """Keeps the objects that did not pass in a repository of their own, and returns it."""
        self.stage()
        tips: dict[str, str] = {}
        for key, value in refused.items():
            is_named = key.kind == "ref" and refs.is_shared(key.name)
            for oid in objects_of(key, value):
                tips[key.name if is_named else f"refs/unnamed/{oid}"] = oid
        (self._staging / "packed-refs").write_bytes(refs.render_packed(tips))
        if (boundary := self._staging / "boundary").exists() and boundary.stat().st_size:
            shutil.copyfile(boundary, self._staging / "shallow")
        kept = self._layout.common / f"crenel-refused-{os.urandom(3).hex()}"
        try:
            shutil.copytree(self._staging, kept)
        except OSError:
            shutil.rmtree(kept, ignore_errors=True)
            raise
        return kept

    def transfer_lfs(self) -> None:
        """Copies the files that Git LFS has stored in the sandbox, if they match their names."""
        real = Directory(self._layout.common)
        for folder, files in self._private.walk("lfs/objects"):
            for name in (f"{folder}/{file}" for file in files):
                if name in self._copied or not _LFS_FILE.fullmatch(name):
                    continue
                if not os.path.lexists(real.path / name):
                    with if_readable():
                        copy_file(self._private, real, name, sha256=name[-64:])
                if os.path.lexists(real.path / name):
                    self._copied.add(name)

    def _shallow_env(self) -> dict[str, str]:
        boundary = self._staging / "boundary"
        return {"GIT_SHALLOW_FILE": str(boundary) if boundary.stat().st_size else ""}


def copy_to_sandbox(real: Path, private: Directory) -> None:
    """Copies the host's new objects and LFS files to where a mount would show them."""
    source, target = Directory(real), private.below(COPIES)
    for _ in range(_COPY_ATTEMPTS):  # A `git gc` on the host may move them meanwhile.
        with suppress(FileNotFoundError):
            for folder, files in (*source.walk("objects"), *source.walk("lfs/objects")):
                present = target.names(folder)
                for name in () if folder.startswith("objects/info") else files:
                    if name not in present and not name.startswith(("tmp_", ".")):
                        copy_file(source, target, f"{folder}/{name}")
            return


def copy_file(source: Directory, target: Directory, name: str, sha256: str | None = None) -> None:
    """Copies a file in one step, if there is room for it and it has the given hash."""
    with source.open(name) as old, target.replacing(name) as new:
        if os.fstat(old.fileno()).st_size > shutil.disk_usage(new.fileno()).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), name)
        shutil.copyfileobj(old, new, _CHUNK)
        new.seek(0)
        if sha256 and hashlib.file_digest(new, "sha256").hexdigest() != sha256:
            raise OSError(errno.EINVAL, "The content does not match the name", name)
