"""Formats and parses times and durations, for the record and for people."""

import re
import time
from datetime import datetime
from functools import lru_cache

from .errors import CrenelError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?)([smhdw])"


def timestamp(at: float | None = None) -> str:
    """Formats a time as RFC 3339 in UTC with milliseconds, so that text order is time order."""
    return _from_millis(int((time.time() if at is None else at) * 1000))


@lru_cache(64)  # A request's lines give the same few times again and again.
def _from_millis(millis: int) -> str:
    return f"{_whole_seconds(millis // 1000)}.{millis % 1000:03d}Z"


@lru_cache(4)
def _whole_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def epoch(stamp: str) -> float:
    """Converts a `timestamp` to seconds since the epoch. Raises ValueError."""
    return datetime.fromisoformat(stamp).timestamp()


def local_time(stamp: str) -> str:
    """Formats a timestamp in the user's zone, to the minute: `2026-10-08 14:22`."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch(stamp)))


def in_local_zone(stamp: str) -> str:
    """Gives a timestamp in the user's zone: `2026-10-08 14:22:01.512+02:00`. Other text stays."""
    try:
        return datetime.fromisoformat(stamp).astimezone().isoformat(" ", "milliseconds")
    except (ValueError, OverflowError):
        return stamp


def parse_duration(text: str) -> float:
    """Returns the seconds in `30s`, `10m`, `2h`, `1d` or `1h30m`."""
    if not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise CrenelError(f"{text!r} is not a duration. Write it like 30s, 10m, 2h or 1d")
    return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(_AMOUNT, text))


def ago(text: str) -> str:
    """Returns the timestamp that lies the duration `text` back."""
    return timestamp(max(0, time.time() - parse_duration(text)))


def duration(milliseconds: float) -> str:
    """Formats a duration as `89ms`, `1.2s`, `12s`, `4m12s` or `2h05m`."""
    if milliseconds < 999.5:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 9950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02d}m"
    return f"{minutes}m{seconds:02d}s" if minutes else f"{seconds}s"
