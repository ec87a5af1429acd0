"""Defines the error that reaches the user as one message, with no traceback."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager


class CrenelError(Exception):
    """An error for the user. Its text names the cause and, where there is one, the fix."""


def extra_advice(extra: str) -> str:
    """Says how to install an extra. Crenel is mostly a tool, which a plain pip cannot reach."""
    return f"Install Crenel again from its checkout, as in: uv tool install --force '.[{extra}]'"


def unknown(kind: str, word: str, known: Iterable[str]) -> CrenelError:
    """Returns the error for a word that is none of `known`, naming the nearest."""
    import difflib

    names = sorted(known)
    nearest = [name for name in names if name.startswith(f"{word}_")]
    nearest = nearest or difflib.get_close_matches(word[:80], names, n=1)
    hint = (
        f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {', '.join(names)}"
    )
    return CrenelError(f"unknown {kind} {word[:80]!r}. {hint}")


@contextmanager
def error_context(context: str, kind: type[Exception] = CrenelError) -> Generator[None]:
    """Raises an error of `kind` as a CrenelError, after a `context` such as `agent.yaml:7`."""
    try:
        yield
    except kind as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise CrenelError(f"{context}: {cause}") from None


def ending_signal(error: BaseException) -> int | None:
    """Returns the signal for which an exception ends the command, if it stands for one."""
    import signal

    match error:
        case KeyboardInterrupt():
            return signal.SIGINT
        case BrokenPipeError():
            return signal.SIGPIPE
        case SystemExit(code=int(code)) if code > 128:
            return code - 128
        case _:
            return None
