"""Draws the tabs in the top border of a pane."""

from functools import cache

from textual.content import Content

from ...widgets.panes.registry import PANES

# What a pane's border takes of its width, beside the tabs.
BORDER = 6

# These keep their names longest.
_MOST_USED = ("runs", "logs", "changes", "conversation")


@cache
def tabs(names: tuple[str, ...], current: str, width: int) -> Content:
    """Returns the tabs. Where all names do not fit, some views have only their number."""
    labels = {name: f" {list(PANES).index(name) + 1} {name.title()} " for name in names}
    for name in sorted(names, key=lambda name: (name in _MOST_USED, -names.index(name))):
        if name != current and sum(map(len, labels.values())) + BORDER > width:
            labels[name] = f" {labels[name].split()[0]} "
    styles = {name: f"@click=screen.show('{name}')" for name in names}
    styles[current] = "b reverse $primary"
    return Content.from_markup("".join(f"[{styles[name]}]{labels[name]}[/]" for name in names))
