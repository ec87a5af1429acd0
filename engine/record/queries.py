"""Tells whether a command only asks something, so that its failure is merely the answer "no".

It goes by names, which the sandbox chooses, and decides only what a view folds. A command that is
not listed here counts as one that acts, and so is shown more often.
"""

import os
import re
from collections.abc import Sequence

_PROGRAMS = frozenset(
    """cat clinfo defaults getconf gh grep gsettings head id ioreg locale ls lsb_release
    lspci pgrep ps rg security stat sw_vers sysctl system_profiler test tmux type uname wc which
    wl-paste xclip xrandr xsel""".split()  # noqa: SIM905
)
_GIT_COMMANDS = frozenset(
    """blame cat-file check-ignore config describe diff diff-files diff-index for-each-ref log
    ls-files ls-remote ls-tree merge-base remote rev-list rev-parse show show-ref status
    symbolic-ref write-tree""".split()  # noqa: SIM905
)
_GIT_OPTIONS_WITH_VALUE = ("-c", "-C", "--git-dir", "--work-tree")
_ASKING_OPTIONS = ("--version", "--show-current")
_SHELLS = ("sh", "bash", "dash", "zsh")
_ONE_COMMAND = re.compile(r"([^;&|<>`(\n]{1,200}?)(?: [12]?>/dev/null| 2>&1)*")


def is_query(argv: Sequence[str]) -> bool:
    program, *arguments = argv or [""]
    match os.path.basename(program), arguments:
        case _, [*_, last] if last in _ASKING_OPTIONS:
            return True
        case shell, ["-c", script] if shell in _SHELLS:
            return bool(found := _ONE_COMMAND.fullmatch(script)) and is_query(found[1].split())
        case "command", ["-v", _]:
            return True
        case "git", _:
            pairs = zip(argv, arguments, strict=False)
            words = (word for before, word in pairs if before not in _GIT_OPTIONS_WITH_VALUE)
            return next((word for word in words if not word.startswith("-")), "") in _GIT_COMMANDS
        case name, _:
            return name in _PROGRAMS
