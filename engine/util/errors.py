"""The error that reaches the user as one message, with no traceback."""


class CrenelError(Exception):
    """Its text names the cause and, where there is one, the fix."""


def extra_advice(extra: str) -> str:
    """Crenel is installed from its checkout, mostly as a tool, out of a plain pip's reach."""
    return f"Install Crenel again from its checkout, as in: uv tool install --force '.[{extra}]'"
