"""Explains a failure whose last words name something that the host has and the sandbox lacks."""

import os
import re
from collections.abc import Container
from pathlib import Path

from ...util.text import first_few

_VARIABLE = re.compile(
    r"(?<![\w-])[A-Z][A-Z\d]*(?:_[A-Z\d]+)+\b|(?<=\$)\w+|(?<=\$\{)\w+|\b[A-Z]{4,}\b"
)
# The shell's own, and those that would only lead to something of the host that is out of reach.
_USELESS = re.compile(
    r"(?:OLD)?PWD|SHLVL|TMPDIR|HOSTNAME|\w+_PROXY|TMUX\w*|(?:XDG|DBUS|SSH|CRENEL)_\w+|\w*DISPLAY",
    re.IGNORECASE,
)
_ON_HOST = "run that step on the host"
# Each facility that every sandbox closes: the words for it, and the line for the summary.
_CLOSED = {
    r"\b(?:WAYLAND_)?DISPLAY\b|[Oo]pen (?:X )?[Dd]isplay|\bX11\b|X [Ss]erver|xdg-open|clipboard": (
        "the sandbox cannot reach your screen, browser or clipboard. Run the program headless or "
        f"under xvfb-run, or {_ON_HOST}"
    ),
    r"(?i)(?:user|mount|new) namespace|\bunshare\b|\bbwrap\b|CLONE_NEW|cannot clone": (
        "a program cannot make a mount namespace in the sandbox. Turn its own sandbox or container "
        f"off, or {_ON_HOST}"
    ),
    r"(?i)(?:\b|_)uring": f"io_uring is closed in the sandbox. Turn its use off, or {_ON_HOST}",
    r"(?i)\bd-?bus|to (?:user scope )?bus\b|\bsystemd\b|key(?:ring|chain|ctl)|secret.service": (
        "the sandbox cannot reach your keyring, D-Bus or systemd. For a token, see crenel grant "
        f"--help; otherwise {_ON_HOST}"
    ),
    r"(?i)\b(?:p?kill|killall|pgrep|pidof|fuser|lsof)\b|no such process": (
        "the sandbox sees only its own processes, and none of the host's or of another run"
    ),
}
# The devices that every sandbox has.
_STANDARD = re.compile(
    r"null|zero|full|u?random|tty|ptmx|pts|shm|fd|std\w+|console|core|mqueue|log"
)
# What programs call a device by, besides its path.
_WORDS = {
    "fuse": "fuse|fusermount",
    "kvm": "kvm",
    "tun": "tun",
    "nvidia": "nvidia|cuda|gpu",
    "dri": "gpu|vulkan|vaapi",
    "kfd": "rocm|gpu",
    "snd": "alsa",
}


def explain(text: str, variables: Container[str]) -> list[str]:
    """Returns lines for the summary. `text` is the command and its last output."""
    lines = [line for words, line in _CLOSED.items() if re.search(words, text)]
    named = dict.fromkeys(_VARIABLE.findall(text))
    missed = (name for name in named if os.environ.get(name) and name not in variables)
    if names := [name for name in missed if not _USELESS.fullmatch(name)]:
        lines.append(
            f"your {first_few(names)} did not go into the sandbox. Pass one with: -e {names[0]}. "
            "To keep a token from the command, grant it: crenel grant --help"
        )
    if devices := _devices_named(text):
        lines.append(f"the sandbox has none of your devices, such as {devices[0]}; {_ON_HOST}")
    return lines


def _devices_named(text: str) -> list[Path]:
    """Returns the host's devices that the user may open, and that the text names."""
    found: list[Path] = []
    for device in sorted([*Path("/dev").glob("*"), *Path("/dev/net").glob("*")]):
        kind = device.name.rstrip("0123456789")
        if not _STANDARD.fullmatch(kind) and os.access(device, os.R_OK):
            words = [re.escape(str(device)), *filter(None, [_WORDS.get(kind)])]
            if re.search(rf"(?i)(?<![a-z])(?:{'|'.join(words)})(?![a-z])", text):
                found.append(device)
    return found
