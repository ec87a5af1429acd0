"""Defines the error that reaches the user as one message, with no traceback."""


class CrenelError(Exception):
    """An error for the user. Its text names the cause and, where there is one, the fix."""


def extra_advice(extra: str) -> str:
    """Says how to install an extra. Crenel is mostly a tool, which a plain pip cannot reach."""
    return f"Install Crenel again from its checkout, as in: uv tool install --force '.[{extra}]'"
