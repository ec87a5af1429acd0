"""Decides which of a sandbox's changes may reach the host. It reads nothing and writes nothing."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..config import is_true
from ..config_allowlist import is_tracking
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
    """Holds what is to become of each of the sandbox's changes."""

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
    """Judges the sandbox's changes against the state of both sides."""

    layout: Layout
    host: GitState
    private: GitState
    outgoing: set[Key]
    """What the host has changed, and the sandbox has not yet been given."""
    in_use: set[str]
    """The branches of the worktrees that the sandbox is not shown."""
    users_remotes: set[str]
    """The user's own remotes and submodules, as in `remote.origin`."""
    is_final: bool
    verdicts: Verdicts = field(default_factory=Verdicts)

    def judge(self, incoming: set[Key]) -> Verdicts:
        """Returns the verdicts on some changed keys. One that gets none stays in the sandbox."""
        shown = {checkout.git_dir for checkout in self.layout.shown}
        begun = {key.git_dir for key in self.outgoing if key.kind == "operation"}
        for key in sorted(incoming):
            git_dir, kind, name = key
            value = self.private.get(key)
            if kind == "operation" and git_dir in begun:
                self.verdicts.overruled[key] = ""
            elif key in self.outgoing:
                self.verdicts.overruled[key] = "it was changed on the host too"
            elif kind == "ref" and (git_dir in shown or refs.is_shared(name)):
                self._judge_ref(key, value)
            elif kind == "index":
                self._judge_entry(key, value)
            elif kind == "operation":
                self._judge_operation(key, value)
            elif kind == "config":
                self._judge_setting(key, value)
            elif name == SPARSE_PATTERNS or (kind in ("stash", "shallow") and _OID.fullmatch(name)):
                self.verdicts.accepted[key] = value
        common = self.layout.common
        for name in ref_clashes(self.host, common, self.verdicts.accepted):
            del self.verdicts.accepted[Key(common, "ref", name)]
            self.verdicts.overruled[Key(common, "ref", name)] = "a ref of the host's is in its way"
        for git_dir, entries in self.host.indexes.items():
            for path in entries.clashes(select(self.verdicts.accepted, "index", git_dir)):
                del self.verdicts.accepted[Key(git_dir, "index", path)]
                self.verdicts.overruled[Key(git_dir, "index", path)] = "it is a folder or in a file"
        return self.verdicts

    def _judge_ref(self, key: Key, value: str | None) -> None:
        name, old = key.name, self.host.get(key)
        if name.startswith("refs/replace/"):
            self._refuse(name, "a replace ref changes what your git shows for a commit")
        elif name.startswith("refs/") and not refs.is_valid_name(name):
            self._refuse(name, "git allows no such name")
        elif name in self.in_use:
            self.verdicts.overruled[key] = "another worktree has it checked out"
        elif target := refs.target(value):
            is_default = name.startswith("refs/remotes/") and name.endswith("/HEAD")
            within = "refs/heads/" if name == "HEAD" else name.removesuffix("HEAD")
            if (name == "HEAD" or is_default) and target.startswith(within) and target != name:
                if refs.is_valid_name(target):
                    self.verdicts.accepted[key] = value
            else:
                self._refuse(name, "it is a symbolic ref")
        elif value and not old and name.startswith("refs/") and (other := self._shadowed(name)):
            self.verdicts.renamed[key] = f"git would take it for {other}"
        elif not value and (target := refs.target(old)):
            # It is a loose file, so its removal counts only along with its target's.
            if not self.private.get(Key(self.layout.common, "ref", target)):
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
                    key = Key(self.layout.common, "ref", other)
                    if self.host.get(key) and self.private.get(key):
                        return other
        return None

    def _judge_entry(self, key: Key, value: str | None) -> None:
        if value and not index.is_valid(key.name, value):
            self._refuse(f"the index entry {key.name}", "git allows no such path or mode")
        elif (
            index.is_gitlink(value)
            and not index.is_gitlink(self.host.get(key))
            and not self.is_final
        ):
            # The host's `git status` would enter the folder, and obey what the sandbox wrote there.
            self.verdicts.held.add(key)
        else:
            self.verdicts.accepted[key] = value

    def _judge_operation(self, key: Key, value: str | None) -> None:
        text, dropped = (None, []) if value is None else operations.checked(key.name, value)
        if text != self.host.get(key):
            self.verdicts.accepted[key] = text
        if dropped and not key.name.endswith("/done"):
            self.verdicts.held.add(key)
            if self.is_final:
                self._refuse(f"`{dropped[0][:80]}` in {key.name}", "your git would run or obey it")

    def _judge_setting(self, key: Key, value: str | None) -> None:
        setting, group = key.name.partition(":")[2], key.section
        if setting in _SPARSE:
            common = self.layout.common
            if not _is_set(self.host, common, "extensions.worktreeconfig"):
                key = Key(common, "config", f"config:{setting}")
            self.verdicts.accepted[key] = value and str(is_true(value)).lower()
        elif key.name.startswith("config:") and group not in self.users_remotes:
            values = (self.host.get(key) or "" if value is None else value).split("\0")
            address = self.private.get(Key(key.git_dir, "config", f"config:{group}.url"))
            if group.startswith("remote.") and address and not is_tracking(f"{group}.url", address):
                return
            if all(_is_importable(setting, each) for each in values):
                self.verdicts.accepted[key] = value

    def _refuse(self, what: str, reason: str) -> None:
        self.verdicts.warnings.append(f"{what} stays in the sandbox: {reason}")


def _is_importable(setting: str, value: str) -> bool:
    # The user's next `git fetch --all` must not overwrite their own branches.
    is_refspec = setting.startswith("remote.") and setting.endswith(".fetch")
    return is_tracking(setting, value) and (not is_refspec or bool(_REFSPEC.fullmatch(value)))


def _is_set(state: GitState, common: Path, setting: str) -> bool:
    return is_true(state.get(Key(common, "config", f"config:{setting}")) or "")


def ref_clashes(host: GitState, common: Path, updates: Updates) -> list[str]:
    """Returns the new refs that git cannot make, such as `a/b` beside `a`, or `A` on a Mac."""
    moves = select(updates, "ref", common)
    if not (
        new := [n for n, value in moves.items() if value and not host.get(Key(common, "ref", n))]
    ):
        return []
    names = {*host.merged(common, "ref", updates)}
    above = {parent for name in names for parent in refs.parents(name)}
    clashing = {name for name in new if name in above or names.intersection(refs.parents(name))}
    if _is_set(host, common, "core.ignorecase"):
        spellings = Counter(name.casefold() for name in names)
        clashing.update(name for name in new if spellings[name.casefold()] > 1)
    return sorted(clashing)


def obstacle_to_branch(name: str, host: GitState, common: Path) -> str | None:
    """Returns why the host can have no new branch of this name, or None if it can."""
    key = Key(common, "ref", f"refs/heads/{name}")
    if not refs.is_valid_name(key.name) or _RESERVED.fullmatch(name):
        return "git allows no such name"
    if host.get(key):
        return "it exists already. Choose another name"
    if any(host.get(Key(common, "ref", form.format(name))) for form in _PRECEDENCE):
        return "git would take it for a tag or a remote's branch. Choose another name"
    if ref_clashes(host, common, {key: name}):
        return "another branch is in its way. Choose another name"
    return None


def rescue_name(name: str, kind: str, host: GitState, common: Path, taken: Updates) -> Key:
    """Returns a free ref for an object that cannot have `name`, as in `main-from-sandbox`."""
    is_tag = kind != "commit" or name.startswith("refs/tags/")
    stem = refs.short(name).replace("/", "-").lstrip("-")[:100]
    stem = f"refs/{'tags' if is_tag else 'heads'}/{stem}-from-sandbox"
    names = {*host.of_kind(common, "ref"), *select(taken, "ref", common)}
    names |= {parent for each in names for parent in refs.parents(each)}
    choices = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(names) + 2))
    return Key(common, "ref", next(choice for choice in choices if choice not in names))
