"""How a widget tells the person something. The footer shows it, so it never covers a question."""

from dataclasses import dataclass

from textual.message import Message


@dataclass
class Notice(Message):
    text: str
    failed: bool = False
    lasting: bool = False
    """Progress, which stays until the next notice."""
