"""Draws the tabs in the top border of a pane."""

from collections.abc import Sequence

from textual.content import Content

from ...widgets.panes.registry import PANES

# What a pane's border takes of its width, beside the tabs.
BORDER = 6


def tabs(names: Sequence[str], current: str, width: int) -> Content:
    """Returns the tabs. Where all names do not fit, only the current view has its own."""
    drawn: list[str] = []
    all_fit = sum(len(f" 1 {name} ") for name in names) + BORDER <= width
    for name in names:
        number = list(PANES).index(name) + 1
        label = f"{number} {name.title()}" if name == current or all_fit else number
        style = "b reverse $primary" if name == current else f"@click=screen.show('{name}')"
        drawn.append(f"[{style}] {label} [/]")
    return Content.from_markup("".join(drawn))
