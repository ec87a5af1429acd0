"""Which settings a sandbox may change. A key that is not listed is taken to run a program."""

import re
from collections.abc import Callable
from typing import NamedTuple

from .host import Entry

# Git lists sections and names in lower case. Editors and `gh` keep notes in a branch's section.
_EVERYDAY = re.compile(
    r"""user\.(name|email)
    | branch\..+\.(merge|rebase|description|(vscode|gh|github-pr|gk)-[\w-]+)
    | branch\.(autosetupmerge|autosetuprebase|sort)
    | remote\..+\.(fetch|tagopt|prune|gh-resolved)
    | submodule\.(.+\.)?active
    | push\.(default|autosetupremote|followtags) | pull\.(rebase|ff) | fetch\.prune
    | merge\.(ff|conflictstyle) | rebase\.(autostash|autosquash|updaterefs) | rerere\.enabled
    | diff\.(algorithm|renames|colormoved) | log\.(date|decorate)
    | core\.(autocrlf|eol|safecrlf|filemode|ignorecase|quotepath)
    | init\.defaultbranch | advice\.\w+ | color\.\w+
    | lfs\.(repositoryformatversion|.+\.(access|locksverify))""",
    re.VERBOSE,
)
# What `init`, `clone` and `sparse-checkout` write, and what scripts set in a scratch repository.
_SET_UP = re.compile(
    r"""core\.(repositoryformatversion|bare|logallrefupdates|symlinks|precomposeunicode
        |sharedrepository|sparsecheckout|sparsecheckoutcone|longpaths|untrackedcache)
    | extensions\.(objectformat|refstorage|worktreeconfig|partialclone|relativeworktrees)
    | remote\..+\.(mirror|promisor|partialclonefilter|push)
    | submodule\..+\.branch | index\.(sparse|version) | gc\.(auto|autodetach) | maintenance\.auto
    | receive\.denynonfastforwards | (commit|tag)\.gpgsign""",
    re.VERBOSE,
)
# `git submodule init` copies this from `.gitmodules`. Any other value than these is a command.
_UPDATE = re.compile(r"submodule\..+\.update")
_WAYS_TO_UPDATE = ("checkout", "rebase", "merge", "none")
_ADDRESS = re.compile(r"(remote|submodule)\..+\.(url|pushurl)")
_CHOICE_OF_REMOTE = re.compile(r"branch\..+\.(remote|pushremote)|remote\.pushdefault")
# No other scheme and no `name::`, since each starts a helper; no host that reads as an option.
_NETWORK = re.compile(
    r"(https?|ssh|git)://(\w[\w.~%:+-]*@)?(\w[\w.-]*|\[[\da-f:]+\])(:\d+)?(/[\w./~%+@:=, -]*)?"
    r"|(\w[\w.-]*@)?\w[\w.-]*:(?!//)[\w/~][\w./~+@-]*"
)
_REMOTE_NAME = re.compile(r"\.|\w[\w.-]*")
_LOCAL = re.compile(r"(file://)?(?!-)[^:\n]+")


class Rules(NamedTuple):
    """Judges one config file against what it held when the run began."""

    original: list[Entry]
    guarded: bool
    """The user's own repository, where less may change."""
    is_work_tree: Callable[[str], bool]

    def offences(self, changed: list[Entry]) -> list[str]:
        """The keys that were added, removed or reordered against the rules."""
        before, after = self._fixed(self.original), self._fixed(changed)
        differing = set(before) ^ set(after) or set(after if before != after else ())
        return sorted({key for key, _ in differing})

    def repaired(self, changed: list[Entry]) -> list[Entry]:
        """The original, with the harmless changes alone."""
        fixed, strays = self._fixed(self.original), set(self._fixed(changed))
        return [*(entry for entry in changed if entry not in strays), *fixed]

    def _fixed(self, entries: list[Entry]) -> list[Entry]:
        groups = _addressed(self.original) if self.guarded else set[str]()
        return [entry for entry in entries if not self._is_free(entry, groups)]

    def _is_free(self, entry: Entry, settled: set[str]) -> bool:
        key, value = entry[0], entry[1] or ""
        if _ADDRESS.fullmatch(key):
            return key.rpartition(".")[0] not in settled and self._is_address(value)
        if _CHOICE_OF_REMOTE.fullmatch(key):
            return bool(_REMOTE_NAME.fullmatch(value)) or self._is_address(value)
        if _UPDATE.fullmatch(key):
            return value in _WAYS_TO_UPDATE
        if _EVERYDAY.fullmatch(key):
            return True
        if self.guarded:
            return False
        return self.is_work_tree(value) if key == "core.worktree" else bool(_SET_UP.fullmatch(key))

    def _is_address(self, value: str) -> bool:
        return bool(_NETWORK.fullmatch(value) or (not self.guarded and _LOCAL.fullmatch(value)))


def _addressed(entries: list[Entry]) -> set[str]:
    """The remotes and submodules that have an address."""
    return {key.rpartition(".")[0] for key, _ in entries if _ADDRESS.fullmatch(key)}
