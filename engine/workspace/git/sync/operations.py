"""Filters the files of an unfinished merge, rebase, cherry-pick, revert, am or bisect.

The host's git obeys them when the user continues or aborts. So each has a pattern for its lines,
and a line that does not match, such as an `exec` step, stays in the sandbox.
"""

import re
from functools import cache

FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")

_TEXT = r".*"
_FLAG = r""
_OID = r"[0-9a-f]{4,64}"
_BRANCH = r"refs/heads/[^\s\\]+"
_STRATEGY = r"(ort|recursive|resolve|octopus|ours|subtree)"
_STEP = rf"""(p|pick|revert|r|reword|e|edit|s|squash|f|fixup|d|drop|l|label|t|reset|m|merge)\ .*
    | (u|update-ref)\ {_BRANCH} | b | break | noop"""
_LINES = {
    "MERGE_HEAD": _OID,
    "MERGE_MODE": "no-ff",
    "MERGE_MSG|SQUASH_MSG|BISECT_LOG": _TEXT,
    "BISECT_START|BISECT_TERMS": r"\w[^\s\\]*",
    "BISECT_NAMES": r"(\ '[\w./-]+')*",
    "BISECT_ANCESTORS_OK|BISECT_FIRST_PARENT": _FLAG,
    "sequencer/(head|abort-safety)": _OID,
    "sequencer/todo": _STEP,
    "sequencer/opts": rf"""\[options\] | \tstrategy\ =\ {_STRATEGY}
        | \t(no-commit|edit|allow-[a-z-]+|(keep|drop)-redundant-commits|signoff|record-origin
            |mainline|strategy-option|default-msg-cleanup)\ =\ [\w=%-]+""",
    "rebase-merge/(git-rebase-todo|done)": _STEP,
    "rebase-merge/update-refs": f"{_BRANCH}|{_OID}",
    "rebase-merge/refs-to-delete": r"refs/rewritten/[^\s\\]+",
    "rebase-merge/(message|message-squash|message-fixup|current-fixups)": _TEXT,
    "rebase-merge/(interactive|(drop|keep)_redundant_commits|cdate_is_adate|ignore_date)": _FLAG,
    "rebase-merge/(no-)?reschedule-failed-exec": _FLAG,
    "rebase-apply/([0-9]{4,}|msg|final-commit|info)": _TEXT,
    "rebase-apply/(applying|rebasing|dirtyindex)": _FLAG,
    "rebase-apply/apply-opt": r"""(\ '(-[Cp]\d+ | --whitespace=[\w-]+ | --reject
        | --ignore-(whitespace|space-change) | --(directory|exclude|include)=[\w*][\w*/-]*(\.\w+)?
        )')*""",
    "rebase-[a-z]+/head-name": rf"{_BRANCH}|detached\ HEAD",
    "rebase-[a-z]+/(onto|orig-head|amend|stopped-sha|squash-onto|autostash)": _OID,
    "rebase-[a-z]+/(abort-safety|original-commit|rewritten-pending)": _OID,
    "rebase-[a-z]+/rewritten(-list)?": rf"{_OID}\ {_OID}",
    "rebase-[a-z]+/(msgnum|end|next|last)": r"\d+",
    "rebase-[a-z]+/patch": _TEXT,
    "rebase-[a-z]+/author-script": r"GIT_AUTHOR_(NAME|EMAIL|DATE)='([^']|'\\[!']')*'",
    "rebase-[a-z]+/strategy": _STRATEGY,
    "rebase-[a-z]+/strategy_opts": r"""[\w\ ='"%-]*""",
    "rebase-[a-z]+/(quiet|verbose|signoff|sign|threeway|utf8|keep|messageid|scissors|quoted-cr"
    "|allow_rerere_autoupdate|rerere-autoupdate)": r"[\w-]*",
}
TOP_FILES = tuple(name for names in _LINES if "/" not in names for name in names.split("|"))


def checked(name: str, text: str) -> tuple[str | None, list[str]]:
    """Returns the part of a file that may come back, if any, and the lines that may not."""
    pattern = next((line for names, line in _patterns() if names.fullmatch(name)), None)
    if pattern is None:
        return None, []
    if pattern.pattern == _TEXT:
        return text, []
    lines = text.split("\n")
    kept = [line for line in lines if not line or pattern.fullmatch(line)]
    dropped = [line for line in lines if line and line[0] != "#" and not pattern.fullmatch(line)]
    is_void = dropped and not any(kept) and pattern.pattern != _STEP
    return None if is_void else "\n".join(kept), dropped


def objects_named(name: str, text: str) -> list[str]:
    """Returns the words of a file that may be object ids, whole or abbreviated."""
    is_text = any(line.pattern == _TEXT and names.fullmatch(name) for names, line in _patterns())
    return [] if is_text else re.findall(r"\b[0-9a-f]{7,64}\b", text)


@cache
def _patterns() -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
    return [(re.compile(names), re.compile(line, re.VERBOSE)) for names, line in _LINES.items()]
