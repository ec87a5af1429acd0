"""The error that reaches the user as one message, with no traceback."""


class CrenelError(Exception):
    """Its text names the cause and, where there is one, the fix."""
