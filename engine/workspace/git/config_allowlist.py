"""Lists the settings that cannot make git run a program. Any other is taken to run one."""

import re

from .config import ConfigEntry

# A short run needs none of these patterns, so each is compiled at its first use.
# Git lists sections and names in lower case. Editors and `gh` keep notes in a branch's section.
_TRACKING = r"""(?x)
    branch\..+\.(merge|rebase|description|(vscode|gh|github-pr|gk)-[\w-]+)
    | remote\..+\.(fetch|tagopt|prune|gh-resolved) | submodule\.(.+\.)?active"""
# What `init` and `clone` write, and what scripts set in a scratch repository.
_PREFERENCES = r"""(?x)
    user\.(name|email) | branch\.(autosetupmerge|autosetuprebase|sort)
    | push\.(default|autosetupremote|followtags) | pull\.(rebase|ff) | fetch\.prune
    | merge\.(ff|conflictstyle) | rebase\.(autostash|autosquash|updaterefs) | rerere\.enabled
    | diff\.(algorithm|renames|colormoved) | (diff|merge)\.renamelimit | log\.(date|decorate)
    | core\.(autocrlf|eol|safecrlf|filemode|ignorecase|quotepath|sparsecheckout|sparsecheckoutcone)
    | core\.(longpaths|untrackedcache|repositoryformatversion|bare|logallrefupdates|symlinks)
    | core\.(precomposeunicode|sharedrepository) | index\.(sparse|version) | gc\.(auto|autodetach)
    | maintenance\.auto | checkout\.defaultremote | http\.(postbuffer|version)
    | init\.defaultbranch | advice\.\w+ | color\.\w+
    | lfs\.(repositoryformatversion|.+\.(access|locksverify))
    | extensions\.(objectformat|refstorage|worktreeconfig|partialclone|relativeworktrees)
    | remote\..+\.(mirror|promisor|partialclonefilter|push)
    | submodule\..+\.branch | receive\.denynonfastforwards | (commit|tag)\.gpgsign
    | user\.(signingkey|useconfigonly) | (author|committer)\.(name|email) | gpg\.format
    | filter\..+\.required | core\.(abbrev|commentchar|compression|preloadindex|whitespace)
    | commit\.(cleanup|verbose) | fetch\.(prunetags|recursesubmodules) | tag\.sort | column\.ui
    | status\.(branch|short|showuntrackedfiles) | feature\.manyfiles | rerere\.autoupdate
    | pack\.(threads|windowmemory) | lfs\.fetch(include|exclude)"""
# What `git lfs install --local` writes, and the ways to turn a program off.
_KNOWN = {
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge --skip -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.process", "git-lfs filter-process --skip"),
    ("core.fsmonitor", "false"),
    ("core.hookspath", "/dev/null"),
}
# `git submodule init` copies this from `.gitmodules`. Any other value than these is a command.
_UPDATE = r"submodule\..+\.update"
_WAYS_TO_UPDATE = ("checkout", "rebase", "merge", "none")
_ADDRESS = r"(remote|submodule)\..+\.(url|pushurl)"
_CHOICE_OF_REMOTE = r"branch\..+\.(remote|pushremote)|remote\.pushdefault"
# No other scheme and no `name::`, since each starts a helper; no host that reads as an option.
_NETWORK = (
    r"(https?|ssh|git)://(\w[\w.~%:+-]*@)?(\w[\w.-]*|\[[\da-f:]+\])(:\d+)?(/[\w./~%+@:=, -]*)?"
    r"|(\w[\w.-]*@)?\w[\w.-]*:(?!//)[\w/~][\w./~+@-]*"
)
_REMOTE_NAME = r"\.|\w[\w.-]*"
_LOCAL = r"(file://)?(?!-)[^:\n]+"
# A shorthand. No option here names a program or a file, and no word can be a path.
_PLAIN_ALIAS = r"""(?x)
    (add|blame|branch|checkout|commit|diff|log|reset|restore|show|stash|status|switch|tag)
    (\ (-[abmpsv]+ | -\d+ | -- | HEAD[~^\d]* | list | pop
        | --(abbrev-commit|all|amend|cached|color|decorate|graph|name-only
            |name-status|no-edit|oneline|patch|short|soft|staged|stat)
        | --(date|format|pretty)=([\w:%()-]|'[^'\n]*'|"[^"\\\n]*")+
    ))*"""
# A new git directory has these from `init_repository`.
_FORMAT = (
    "core.bare",
    "core.repositoryformatversion",
    "extensions.refstorage",
    "extensions.objectformat",
)


def is_tracking(key: str, value: str | None) -> bool:
    """Tells whether the entry describes an upstream, or a remote or submodule on the network."""
    text = value or ""
    if re.fullmatch(_ADDRESS, key):
        return bool(re.fullmatch(_NETWORK, text))
    if re.fullmatch(_CHOICE_OF_REMOTE, key):
        return bool(re.fullmatch(_REMOTE_NAME, text) or re.fullmatch(_NETWORK, text))
    if re.fullmatch(_UPDATE, key):
        return text in _WAYS_TO_UPDATE
    return bool(re.fullmatch(_TRACKING, key))


def is_allowed(key: str, value: str | None) -> bool:
    """Tells whether a repository that a sandbox has made may keep the entry."""
    if is_tracking(key, value) or re.fullmatch(_PREFERENCES, key) or (key, value) in _KNOWN:
        return True
    if re.fullmatch(_ADDRESS, key) or re.fullmatch(_CHOICE_OF_REMOTE, key):
        return bool(re.fullmatch(_LOCAL, value or ""))
    return key.startswith("alias.") and bool(re.fullmatch(_PLAIN_ALIAS, value or ""))


def for_new_repository(entries: list[ConfigEntry]) -> list[ConfigEntry]:
    """Returns the entries that a git directory which Crenel has just made may be given."""
    return [entry for entry in entries if is_allowed(*entry) and entry[0] not in _FORMAT]
