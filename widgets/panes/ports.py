"""Shows the ports that listen in a live run's sandbox, and publishes one."""

from collections.abc import Callable, Sequence

from rich.text import Text

from ...engine.control import client
from ...engine.control.messages import SandboxPort
from ...engine.record.runs import Run
from ...engine.view.port_rows import PortRows, address_of, published_line
from ...engine.view.rows import RowFilter, Rows
from ..controls.notice import report_outcome
from ..controls.viewport import ListEnd
from ..formatting import zone_text
from ..formatting.styled_text import MUTED, fit, plain
from .base import RunPane

_PORT_WIDTH, _STATE_WIDTH, _ADDRESS_WIDTH = 7, 11, 18


def publisher(run: Run, port: SandboxPort) -> Callable[[], str]:
    """Returns a function that publishes the port, at the same number if that is free."""
    numbers = port["port"], port["host_port"]
    return lambda: published_line(client.publish(run.id, *numbers, port.get("zone")))


class PortsPane(RunPane[SandboxPort]):
    noun = "port"
    fields = ("zone",)
    example = "3000  vite"

    def rows_of(self, run: Run, query: RowFilter) -> Rows[SandboxPort]:
        return PortRows(lambda: self.status.get("ports", ()) if self.status else (), query)

    def starts_at(self) -> ListEnd | None:
        return None

    def mode(self) -> list[str]:
        return ["Enter publishes"] if self.list.rows.numbers else []

    def nothing_yet(self) -> str:
        if not self.live:
            return "This run has ended, and its servers with it."
        return "No port listens in this sandbox.\nS opens a shell in it, to start a server."

    def heading(self, width: int) -> Sequence[Text]:
        names = ("PORT", "STATE", "PUBLISHED AT", "COMMAND")
        return [_row(*(Text(name, MUTED) for name in names))] if self.list.rows.numbers else ()

    def draw(self, row: SandboxPort, width: int) -> Sequence[Text]:
        state = Text("listening", "green") if row["listening"] else Text("closed", MUTED)
        address = Text(at, "cyan") if (at := address_of(row)) else Text("-", MUTED)
        command = Text.assemble(zone_text.tag(row), plain(row["command"]))
        return [_row(Text(str(row["port"]), "bold"), state, address, command)]

    def describe(self, row: SandboxPort) -> Sequence[Text]:
        return self.draw(row, self.size.width)

    def text_to_copy(self, row: SandboxPort) -> str:
        return f"http://{address_of(row)}" if row["host_port"] else str(row["port"])

    def action_open(self) -> None:
        if self.run and (port := self.list.current):
            self.run_worker(report_outcome(self, publisher(self.run, port)))


def _row(port: Text, state: Text, address: Text, command: Text) -> Text:
    cells = fit(port, _PORT_WIDTH), fit(state, _STATE_WIDTH), fit(address, _ADDRESS_WIDTH)
    return Text.assemble(*cells, command)
