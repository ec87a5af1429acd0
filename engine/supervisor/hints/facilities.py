"""Explains a failure that names a facility or a device which every sandbox closes."""

import os
import re
from pathlib import Path

_ON_HOST = "run that step on the host"
# Each facility that every sandbox closes: the words for it, and the line for the summary.
_CLOSED = {
    r"\b(?:WAYLAND_)?DISPLAY\b|[Oo]pen (?:X )?[Dd]isplay|\bX11\b|X [Ss]erver|xdg-open|clipboard"
    r"|\b(?:xclip|xsel|wl-paste|wl-copy)\b": (
        "the sandbox cannot reach your screen, browser or clipboard. Run the program headless or "
        f"under xvfb-run, or {_ON_HOST}"
    ),
    r"(?i)(?:user|mount|new) namespace|\bunshare\b|\bbwrap\b|CLONE_NEW|cannot clone": (
        "a program cannot make a mount namespace in the sandbox. Turn its own sandbox or container "
        f"off, or {_ON_HOST}"
    ),
    r"(?i)(?:\b|_)uring": f"io_uring is closed in the sandbox. Turn its use off, or {_ON_HOST}",
    r"(?i)\bd-?bus|to (?:user scope )?bus\b|key(?:ring|chain|ctl)|secret.service"
    r"|(?<!name=)\bsystemd\b|systemctl|secret-tool|notify-send": (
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


def explain(text: str) -> list[str]:
    """Returns lines for the summary. `text` holds the failed commands and the last output."""
    lines = [line for words, line in _CLOSED.items() if re.search(words, text)]
    if devices := _devices_named(text):
        lines.append(f"the sandbox has none of your devices, such as {devices[0]}; {_ON_HOST}")
    return lines


def _devices_named(text: str) -> list[Path]:
    """Returns the host's devices that the user may open, and that the text names."""
    found: list[Path] = []
    lowered = text.lower()
    for device in sorted([*Path("/dev").glob("*"), *Path("/dev/net").glob("*")]):
        kind = device.name.rstrip("0123456789")
        # Compiling a pattern for each of a host's devices would slow the end of most builds.
        may_be_named = kind in _WORDS or str(device).lower() in lowered
        if may_be_named and not _STANDARD.fullmatch(kind) and os.access(device, os.R_OK):
            words = [re.escape(str(device)), *filter(None, [_WORDS.get(kind)])]
            if re.search(rf"(?i)(?<![a-z])(?:{'|'.join(words)})(?![a-z])", text):
                found.append(device)
    return found
