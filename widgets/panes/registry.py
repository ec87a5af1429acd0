"""Lists the panes, in the order of their tabs and number keys.

To add a pane, write a subclass of `RunPane` with its keys in a new file, and list it here.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from textual.binding import Binding

from .. import keys
from ..run_keys import RUN_BINDINGS
from .audit import AuditPane
from .base import Pane, RunPane
from .changes import ChangesPane
from .conversation import ConversationPane
from .live_screen import ScreenPane
from .logs import LogsPane
from .network import NetworkPane
from .ports import PortsPane
from .runs import RunsPane
from .spans import SpansPane


class PaneSpec[P](NamedTuple):
    widget: type[P]
    shows: str
    """Follows "Show" in the help of its number key."""
    mounted_late: bool = False
    """Whether it is mounted only when it is first opened, to keep the first screen quick."""
    inner_keys: Mapping[str, list[Binding]] = {}
    """The keys of its parts, under their headings in the help."""


RUN_PANES: dict[str, PaneSpec[RunPane[Any]]] = {
    "logs": PaneSpec(LogsPane, "the logs"),
    "spans": PaneSpec(SpansPane, "the spans"),
    "network": PaneSpec(NetworkPane, "the network requests"),
    "audit": PaneSpec(AuditPane, "the audit log"),
    "changes": PaneSpec(
        ChangesPane,
        "the changes to the workspace",
        mounted_late=True,
        inner_keys={"In the diff": keys.DIFF, "Before an undo, redo or apply": keys.CONFIRMING},
    ),
    "conversation": PaneSpec(ConversationPane, "the conversation"),
    "screen": PaneSpec(ScreenPane, "the live screen of a full-screen program"),
    "ports": PaneSpec(PortsPane, "the ports that listen", mounted_late=True),
}
"""The panes that show the selected run, by their ids."""

PANES: dict[str, PaneSpec[Pane[Any]]] = {"runs": PaneSpec(RunsPane, "the runs"), **RUN_PANES}

NUMBER_KEYS = [
    keys.key(str(number), f"show('{name}')", f"Show {spec.shows}")
    for number, (name, spec) in enumerate(PANES.items(), 1)
]


def key_groups() -> dict[str, list[Binding]]:
    """Returns every key, under the headings of the help."""
    groups = {
        "Approvals, from every view": keys.ANSWERS,
        "The selected run": RUN_BINDINGS,
        "Everywhere": NUMBER_KEYS + keys.EVERYWHERE,
        "Moving": keys.MOVING,
        "Lists": keys.LISTS,
        "Details": keys.DETAILS,
    }
    for name, spec in PANES.items():
        groups[name.title()] = [each for each in spec.widget.BINDINGS if isinstance(each, Binding)]
        groups |= spec.inner_keys
    return {title: bindings for title, bindings in groups.items() if bindings}
