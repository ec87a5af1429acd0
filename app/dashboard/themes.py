"""Defines the light and dark themes, and what the panes' ANSI colour names mean in each."""

from typing import NamedTuple

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme


class Palette(NamedTuple):
    name: str
    dark: bool
    background: str
    raised: str
    line: str
    muted: str
    text: str
    colours: tuple[str, str, str, str, str, str]
    """Red, green, yellow, blue, magenta and cyan."""

    def theme(self) -> Theme:
        red, green, yellow, blue, magenta, cyan = self.colours
        return Theme(
            self.name,
            primary=blue,
            secondary=magenta,
            warning=yellow,
            error=red,
            success=green,
            accent=cyan,
            foreground=self.text,
            background=self.background,
            surface=self.raised,
            panel=self.line,
            dark=self.dark,
        )

    def ansi(self) -> TerminalTheme:
        """Returns the ANSI colours, with black and white both readable on the background."""
        normal = [self.muted if self.dark else self.text, *self.colours, self.text]
        bright = [self.muted, *self.colours, self.text]
        background, text = _rgb(self.background), _rgb(self.text)
        return TerminalTheme(background, text, list(map(_rgb, normal)), list(map(_rgb, bright)))


def _rgb(colour: str) -> tuple[int, int, int]:
    return Color.parse(colour).rgb


DARK = Palette(
    "crenel-dark",
    dark=True,
    background="#12151c",
    raised="#1f2533",
    line="#39425a",
    muted="#8490a8",
    text="#d9dfec",
    colours=("#ff7080", "#7fd88f", "#f5c45e", "#74a9ff", "#c79bf5", "#5fd0d8"),
)

LIGHT = Palette(
    "crenel-light",
    dark=False,
    background="#fbfaf7",
    raised="#e9ebf0",
    line="#bcc2d0",
    muted="#626b7e",
    text="#20242e",
    colours=("#c4243a", "#1b7535", "#945f00", "#1f5ccb", "#7d3fc0", "#0a7280"),
)
