"""Times and durations, as the record stores them and as people read them."""

import time


def timestamp(at: float | None = None) -> str:
    """RFC 3339 in UTC with milliseconds, so that text order is time order."""
    seconds, millis = divmod(int((time.time() if at is None else at) * 1000), 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{millis:03d}Z"


def duration(milliseconds: float) -> str:
    """`89ms`, `1.2s`, `12s`, `4m12s` or `2h05m`."""
    if milliseconds < 999.5:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 9950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02d}m"
    return f"{minutes}m{seconds:02d}s" if minutes else f"{seconds}s"
