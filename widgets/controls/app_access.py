"""Gives a widget its app, and timers that stop when the app does."""

from collections.abc import Callable
from typing import cast

from textual.app import App
from textual.dom import DOMNode


def app_of(node: DOMNode) -> App[None]:
    """Returns `node.app`, which Textual leaves without a type argument."""
    return cast(App[None], node.app)  # pyright: ignore[reportUnknownMemberType]


def while_running(node: DOMNode, callback: Callable[[], object]) -> Callable[[], object]:
    """Wraps a timer's callback that uses other widgets, which a closing app may have removed."""
    return lambda: app_of(node).is_running and callback()
