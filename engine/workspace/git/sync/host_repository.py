"""Reads and writes the user's real repository, for a sync or an undo."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from ..command import Git, GitError, lines
from ..config import ConfigEntry, HostGit
from ..directory import Busy, Directory
from ..user_setup.settings import user_setup
from . import refs
from .base_repository import BaseRepository
from .state import Checkout, GitState, Key, Layout, Updates, select

_KEPT_REF = "CRENEL_HEAD"
"""Its reflog keeps what Crenel replaced from `git gc`. It is in no list of refs."""
# With more different reflog messages than this, refs are moved under a single one.
_MESSAGE_LIMIT = 8


class HostRepository(BaseRepository):
    """Stands for the host's side of a sync. It changes refs and settings by running git."""

    def __init__(
        self, layout: Layout, git: HostGit, scratch: Path | None, workspace: Path | None
    ) -> None:
        """Takes the `workspace` whose sandbox is to have the settings, or None to read them raw."""
        super().__init__(layout, git, scratch)
        self._workspace, self._loose = workspace, {}

    def directory(self, git_dir: Path) -> Directory:
        return Directory(git_dir)

    def git(self, git_dir: Path | None = None) -> Git:
        is_bare = self.layout.is_bare and git_dir in (None, self.layout.common)
        return Git(self._program, git_dir or self.layout.common, is_bare)

    def own_config(self, git_dir: Path) -> list[ConfigEntry]:
        """Returns the entries of a config file as they stand, credentials and all."""
        return self.host_git.entries(self.directory(git_dir).read("config"))

    def remotes_with_address(self) -> set[str]:
        """Returns the remotes and submodules that have an address, as in `remote.origin`."""
        common = self.layout.common
        settings = [key for key, _ in self.own_config(common)]
        settings += (name.partition(":")[2] for name in self.state.of_kind(common, "config"))
        return {key.rpartition(".")[0] for key in settings if key.endswith((".url", ".pushurl"))}

    def branches_in_use(self) -> Iterator[tuple[Path, str]]:
        """Yields each worktree's git directory and the branch that it is on or works on."""
        common = self.layout.common
        linked = [common / "worktrees" / name for name in Directory(common).names("worktrees")]
        for git_dir in linked if self.layout.is_bare else [common, *linked]:
            directory = Directory(git_dir)
            yield git_dir, self._head(git_dir).removeprefix(refs.SYMBOLIC)
            yield git_dir, directory.line("rebase-merge/head-name")
            yield git_dir, directory.line("rebase-apply/head-name")
            yield git_dir, f"refs/heads/{directory.line('BISECT_START')}"

    def _keep(self, types: dict[str, str]) -> None:
        """Keeps objects from `git gc` for as long as reflogs last: 30 days by default."""
        git = self.git()
        oids = sorted(oid for oid, kind in types.items() if kind != "blob")
        if blobs := [f"100644 blob {oid}\t{oid}" for oid in types.keys() - oids]:
            oids.append(git.run("mktree", "--missing", stdin=lines(blobs)).strip())
        if steps := [f"start\nupdate {_KEPT_REF} {oid}\ncommit" for oid in oids]:
            # Once its reflog has expired it dangles, and `git fsck` would reject the next entry.
            if not git.run("rev-parse", "-q", "--verify", f"{_KEPT_REF}^{{object}}", allow=1):
                git.run("update-ref", "-d", _KEPT_REF)
            options = "--create-reflog", "-m", "crenel: replaced", "--stdin"
            git.run("update-ref", *options, stdin=lines(steps))

    def apply(
        self,
        updates: Updates,
        source: GitState | None,
        messages: dict[Key, str],
        kept: dict[str, str],
        done: list[Key],
    ) -> None:
        """Replaces what `read` last found. Each key is added to `done` once it is written.

        `kept` gives the type of each object that must outlast its name.
        """
        try:
            self._write(updates, source, messages, done)
        finally:
            if done or not updates:  # Only now, since the user's `git add` fails on a locked index.
                self._keep(kept)

    def _write(
        self, updates: Updates, source: GitState | None, messages: dict[Key, str], done: list[Key]
    ) -> None:
        to_lock = {key.git_dir for key in updates if key.kind == "index" or key.name == "HEAD"}
        with ExitStack() as locks:
            # While an index is locked, the user's git cannot commit half of the change.
            for git_dir in to_lock:
                locks.enter_context(Directory(git_dir).locked_recoverably("index"))
            if self._stamps_differ():
                raise Busy(f"{self.layout.common} is changing")
            indexes = {
                git_dir: self.state.indexes[git_dir].changed(
                    entries, source and source.indexes[git_dir]
                )
                for git_dir in sorted(to_lock)
                if (entries := select(updates, "index", git_dir))
            }

            def written(keys: list[Key]) -> None:
                done.extend(keys)
                for key in keys:
                    if key.kind != "index":
                        self.state.put(key, updates[key])

            self.mark_changed()
            if shallow := [key for key in updates if key.kind == "shallow"]:
                with Directory(self.layout.common).locked_recoverably("shallow"):
                    self._write_shallow(updates)
                written(shallow)
            for keys in self._transactions(updates, messages):
                self._write_refs({key: updates[key] for key in keys}, messages)
                written(keys)
            for git_dir, index in indexes.items():
                Directory(git_dir).write("index", index.content, index.modified_ns)
                self.state.indexes[git_dir] = index
                written([key for key in updates if key.git_dir == git_dir and key.kind == "index"])
            writers = {"stash": self._write_stash, "config": self._write_setting}
            for key, value in updates.items():
                if key.kind in ("stash", "config", "operation", "file"):
                    writers.get(key.kind, self._write_file)(key, value)
                    written([key])

    def _transactions(self, updates: Updates, messages: dict[Key, str]) -> list[list[Key]]:
        """Orders changes to refs so that `HEAD` never names a branch that is missing."""
        keys = [key for key in updates if key.kind == "ref"]
        made = {key.name for key in keys if updates[key]}
        above = {parent for name in made for parent in refs.parents(name)}
        is_varied = len({messages.get(key) for key in keys}) > _MESSAGE_LIMIT
        groups: dict[tuple[int, Path, str], list[Key]] = {}
        for key in keys:
            value = updates[key]
            if value is None:
                in_the_way = key.name in above or made.intersection(refs.parents(key.name))
                order = 0 if in_the_way else 3, key.git_dir, ""
            elif key.name == "HEAD" or value.startswith(refs.SYMBOLIC):
                order = 2, key.git_dir, key.name
            else:
                order = 1, key.git_dir, "" if is_varied else messages.get(key, "")
            groups.setdefault(order, []).append(key)
        return [groups[order] for order in sorted(groups)]

    def _write_refs(self, updates: Updates, messages: dict[Key, str]) -> None:
        (git_dir, _, name), value = next(iter(updates.items()))
        said = {messages.get(key, "") for key in updates}
        message = "-m", (said.pop() if len(said) == 1 else "") or "crenel: from the sandbox"
        try:
            if target := refs.target(value):
                self.git(git_dir).run("symbolic-ref", *message, name, target)
                return
            steps: list[str] = []
            for key, new in updates.items():
                old = self.state.get(key) or ""
                is_comparable = not old.startswith(refs.SYMBOLIC)
                steps.append(f"update {key.name}\0{new}\0" if new else f"delete {key.name}\0")
                steps.append(f"{old or '0' * len(new or '')}\0" if is_comparable else "\0")
            options = "--no-deref", "-z", "--stdin"
            self.git(git_dir).run("update-ref", *message, *options, stdin="".join(steps))
        except GitError as error:
            raise Busy(str(error)) if "lock" in str(error) else error from None

    def _write_setting(self, key: Key, value: str | None) -> None:
        file, _, setting = key.name.partition(":")
        git, command = self.git(), ("config", f"--file={key.git_dir / file}")
        if value is None:
            git.run(*command, "--unset-all", "--", setting, allow=5)
            return
        for number, each in enumerate(value.split("\0")):
            git.run(*command, "--add" if number else "--replace-all", "--", setting, each)

    def _write_stash(self, key: Key, message: str | None) -> None:
        """Puts an entry on top, and only then drops any that it replaces."""
        git, oid, top = self.git(), key.name, 0
        entries = [commit for commit, _ in reversed(self._stash_log())]
        if message is not None:
            git.run("update-ref", "--create-reflog", "-m", message or "WIP", refs.STASH, oid)
            entries, top = entries if entries[:1] == [oid] else [oid, *entries], 1
        places = [at for at in reversed(range(top, len(entries))) if entries[at] == oid]
        if places and len(places) == len(entries):
            git.run("update-ref", "-d", refs.STASH, oid)
        elif places:
            selectors = (f"{refs.STASH}@{{{at}}}" for at in places)
            git.run("reflog", "delete", "--updateref", "--rewrite", *selectors)

    def _stash_log(self) -> list[tuple[str, str]]:
        if not self.layout.is_reftable:
            return super()._stash_log()
        return refs.parse_log(self.log(self.layout.common, refs.STASH, 1 << 24))

    def log(self, git_dir: Path, name: str, size: int) -> bytes:
        if not self.layout.is_reftable:
            return super().log(git_dir, name, size)
        form = "--format=%H%x00%gn <%ge>%x00%gd%x00%gs"
        options = "-g", f"-{size // 200 + 1}", "--date=raw", form
        listing = self.git(git_dir).run("log", *options, name, "--", allow=128)
        entries: list[str] = []
        previous = ""
        for line in reversed(listing.split("\n")[:-1]):
            oid, who, selector, message = line.split("\0")
            when = selector.rpartition("{")[2].rstrip("}")
            entries.append(f"{previous or '0' * len(oid)} {oid} {who} {when}\t{message}")
            previous = oid
        return os.fsencode(lines(entries))

    def _filter_config(self, entries: list[ConfigEntry], config_file: Path) -> list[ConfigEntry]:
        if not self._workspace:
            return entries
        view = user_setup(self._workspace).repository_entries(entries, config_file)
        return [entry for entry in view if entry[0] != "extensions.refstorage"]

    def _head(self, git_dir: Path) -> str:
        if not self.layout.is_reftable:
            return Directory(git_dir).line("HEAD")
        git = self.git(git_dir)
        with suppress(GitError):
            target = git.run("symbolic-ref", "-q", "HEAD", allow=1).strip()
            return refs.SYMBOLIC + target if target else git.run("rev-parse", "HEAD").strip()
        return ""

    def _list_refs(self, checkout: Checkout) -> dict[str, str]:
        if not self.layout.is_reftable:
            return super()._list_refs(checkout)
        git_dir, _, is_shown = checkout
        found = listed_refs(self.git(git_dir)) if is_shown or git_dir == self.layout.common else {}
        if head := self._head(git_dir):
            found["HEAD"] = head
        return found


def listed_refs(git: Git) -> dict[str, str]:
    """Returns the refs of a repository in the reftable format, which only git can read."""
    form = "--format=%(refname) %(objectname) %(symref)"
    listing = git.run("for-each-ref", "--include-root-refs", form).split("\n")[:-1]
    return {
        name: refs.SYMBOLIC + target if target else oid
        for name, oid, target in (line.split(" ") for line in listing)
        if name.startswith("refs/") or name in ("HEAD", *refs.PSEUDO_REFS)
    }
