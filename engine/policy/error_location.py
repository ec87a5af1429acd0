"""Says where bad input stands."""

from collections.abc import Generator
from contextlib import contextmanager

from ..util.errors import CrenelError


@contextmanager
def located(origin: str) -> Generator[None]:
    """Put `origin`, such as `agent.yaml:7`, before the text of an error raised within."""
    try:
        yield
    except CrenelError as error:
        raise CrenelError(f"{origin}: {error}") from None
