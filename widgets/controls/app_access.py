"""Gives a widget its app, with a type that pyright accepts."""

from typing import cast

from textual.app import App
from textual.dom import DOMNode


def app_of(node: DOMNode) -> App[None]:
    """Returns `node.app`, which Textual leaves without a type argument."""
    return cast(App[None], node.app)  # pyright: ignore[reportUnknownMemberType]
