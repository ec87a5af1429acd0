"""Decides which of a sandbox's changes may reach the host. It reads nothing and writes nothing."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..config import is_true
from ..user_setup.settings import is_safe_to_import
from . import index, operations, refs
from .state import SPARSE_PATTERNS, GitState, Key, Layout, Updates, select

_OID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
# Git takes a short name for the first of these that exists.
_PRECEDENCE = (
    "refs/{}",
    "refs/tags/{}",
    "refs/heads/{}",
    "refs/remotes/{}",
    "refs/remotes/{}/HEAD",
)
_RESERVED = re.compile(r"[0-9a-f]{40,}|(\w+_)?HEAD|AUTO_MERGE|MERGE_AUTOSTASH|refs/.*|-.*|@")
_SPARSE = ("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse")
_REFSPEC = re.compile(r"\^refs/\S+|\+?refs/[^\s:]+:refs/remotes/[^\s:]+")


@dataclass
class Verdicts:
    accepted: Updates = field(default_factory=dict[Key, str | None])
    overruled: dict[Key, str] = field(default_factory=dict[Key, str])
    """The host's value is to replace the sandbox's, for this reason."""
    renamed: dict[Key, str] = field(default_factory=dict[Key, str])
    """The ref keeps its name in the sandbox and gets another on the host, for this reason."""
    held: set[Key] = field(default_factory=set[Key])
    """To be judged again at the next change, and when the sandbox has gone."""
    warnings: list[str] = field(default_factory=list[str])


@dataclass
class IncomingChecks:
    layout: Layout
    host: GitState
    private: GitState
    outgoing: set[Key]
    """What the host has changed, and the sandbox has not yet been given."""
    in_use: set[str]
    """The branches of the worktrees that the sandbox is not shown."""
    settled: set[str]
    """The user's own remotes and submodules, as in `remote.origin`."""
    is_final: bool
    verdicts: Verdicts = field(default_factory=Verdicts)

    def judge(self, incoming: set[Key]) -> Verdicts:
        """A key that gets no verdict stays in the sandbox."""
        shown = {checkout.git_dir for checkout in self.layout.shown}
        begun = {key[0] for key in self.outgoing if key[1] == "operation"}
        for key in sorted(incoming):
            git_dir, kind, name = key
            value = self.private.get(key)
            if kind == "operation" and git_dir in begun:
                self.verdicts.overruled[key] = ""
            elif key in self.outgoing:
                self.verdicts.overruled[key] = "it was changed on the host too"
            elif kind == "ref" and (git_dir in shown or refs.is_shared(name)):
                self._ref(key, value)
            elif kind == "index":
                self._entry(key, value)
            elif kind == "operation":
                self._operation(key, value)
            elif kind == "config":
                self._setting(key, value)
            elif name == SPARSE_PATTERNS or (kind in ("stash", "shallow") and _OID.fullmatch(name)):
                self.verdicts.accepted[key] = value
        common = self.layout.common
        for name in ref_clashes(self.host, common, self.verdicts.accepted):
            del self.verdicts.accepted[common, "ref", name]
            self.verdicts.overruled[common, "ref", name] = "a ref of the host's is in its way"
        for git_dir, entries in self.host.indexes.items():
            for path in entries.clashes(select(self.verdicts.accepted, "index", git_dir)):
                del self.verdicts.accepted[git_dir, "index", path]
                self.verdicts.overruled[git_dir, "index", path] = "it is a folder or in a file"
        return self.verdicts

    def _ref(self, key: Key, value: str | None) -> None:
        name, old = key[2], self.host.get(key)
        if name.startswith("refs/replace/"):
            self._refuse(name, "a replace ref changes what your git shows for a commit")
        elif name.startswith("refs/") and not refs.is_valid_name(name):
            self._refuse(name, "git allows no such name")
        elif name in self.in_use:
            self.verdicts.overruled[key] = "another worktree has it checked out"
        elif value and value.startswith(refs.SYMBOLIC):
            target = value.removeprefix(refs.SYMBOLIC)
            is_default = name.startswith("refs/remotes/") and name.endswith("/HEAD")
            within = "refs/heads/" if name == "HEAD" else name.removesuffix("HEAD")
            if (name == "HEAD" or is_default) and target.startswith(within) and target != name:
                if refs.is_valid_name(target):
                    self.verdicts.accepted[key] = value
            else:
                self._refuse(name, "it is a symbolic ref")
        elif value and not old and name.startswith("refs/") and (other := self._shadowed(name)):
            self.verdicts.renamed[key] = f"git would take it for {other}"
        elif not value and old and old.startswith(refs.SYMBOLIC):
            # It is a loose file, so its removal counts only along with its target's.
            if not self.private.get((self.layout.common, "ref", old.removeprefix(refs.SYMBOLIC))):
                self.verdicts.accepted[key] = None
        else:
            self.verdicts.accepted[key] = value

    def _shadowed(self, name: str) -> str | None:
        """Returns what one of a new ref's short names means today."""
        for rank, form in enumerate(_PRECEDENCE[:-1]):
            if name.startswith(prefix := form.format("")):
                if _RESERVED.fullmatch(short := name.removeprefix(prefix)):
                    return short
                for other in (each.format(short) for each in _PRECEDENCE[rank + 1 :]):
                    key: Key = self.layout.common, "ref", other
                    if self.host.get(key) and self.private.get(key):
                        return other
        return None

    def _entry(self, key: Key, value: str | None) -> None:
        if value and not index.is_valid(key[2], value):
            self._refuse(f"the index entry {key[2]}", "git allows no such path or mode")
        elif (
            index.is_gitlink(value)
            and not index.is_gitlink(self.host.get(key))
            and not self.is_final
        ):
            # The host's `git status` would enter the folder, and obey what the sandbox wrote there.
            self.verdicts.held.add(key)
        else:
            self.verdicts.accepted[key] = value

    def _operation(self, key: Key, value: str | None) -> None:
        text, dropped = (None, []) if value is None else operations.checked(key[2], value)
        if text != self.host.get(key):
            self.verdicts.accepted[key] = text
        if dropped and not key[2].endswith("/done"):
            self.verdicts.held.add(key)
            if self.is_final:
                self._refuse(f"`{dropped[0][:80]}` in {key[2]}", "your git would run or obey it")

    def _setting(self, key: Key, value: str | None) -> None:
        setting = key[2].partition(":")[2]
        group = setting.rpartition(".")[0]
        if setting in _SPARSE:
            common = self.layout.common
            if not is_true(
                self.host.get((common, "config", "config:extensions.worktreeconfig")) or ""
            ):
                key = common, "config", f"config:{setting}"
            self.verdicts.accepted[key] = value and str(is_true(value)).lower()
        elif key[2].startswith("config:") and group not in self.settled:
            values = (self.host.get(key) or "" if value is None else value).split("\0")
            address = self.private.get((key[0], "config", f"config:{group}.url"))
            if (
                group.startswith("remote.")
                and address
                and not is_safe_to_import(f"{group}.url", address)
            ):
                return
            if all(_is_importable(setting, each) for each in values):
                self.verdicts.accepted[key] = value

    def _refuse(self, what: str, reason: str) -> None:
        self.verdicts.warnings.append(f"{what} stays in the sandbox: {reason}")


def _is_importable(setting: str, value: str) -> bool:
    # The user's next `git fetch --all` must not overwrite their own branches.
    is_refspec = setting.startswith("remote.") and setting.endswith(".fetch")
    return is_safe_to_import(setting, value) and (not is_refspec or bool(_REFSPEC.fullmatch(value)))


def ref_clashes(host: GitState, common: Path, updates: Updates) -> list[str]:
    """Returns the new refs that git cannot make, such as `a/b` beside `a`, or `A` on a Mac."""
    moves = select(updates, "ref", common)
    if not (new := [n for n, value in moves.items() if value and not host.get((common, "ref", n))]):
        return []
    names = {name for name, value in (host.of_kind(common, "ref") | moves).items() if value}
    above = {parent for name in names for parent in refs.parents(name)}
    clashing = {name for name in new if name in above or names.intersection(refs.parents(name))}
    if is_true(host.get((common, "config", "config:core.ignorecase")) or ""):
        spellings = Counter(name.casefold() for name in names)
        clashing.update(name for name in new if spellings[name.casefold()] > 1)
    return sorted(clashing)


def rescue_name(name: str, kind: str, host: GitState, common: Path, taken: Updates) -> Key:
    """Returns a free ref for an object that cannot have `name`, as in `main-from-sandbox`."""
    is_tag = kind != "commit" or name.startswith("refs/tags/")
    stem = refs.short(name).replace("/", "-").lstrip("-")[:100]
    stem = f"refs/{'tags' if is_tag else 'heads'}/{stem}-from-sandbox"
    names = {*host.of_kind(common, "ref"), *select(taken, "ref", common)}
    names |= {parent for each in names for parent in refs.parents(each)}
    choices = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(names) + 2))
    return common, "ref", next(choice for choice in choices if choice not in names)
