"""Names the process behind something that the sandbox did. It is all the sandbox's own claim."""

from typing import NamedTuple, TypedDict


class ProcessName(TypedDict):
    pid: int
    """As the sandbox sees it."""
    command: str
    span_id: str


class Cause(NamedTuple):
    span: str
    """The id of the process's span."""
    pid: int
    command: str
    """Short, redacted and safe to show, such as `pip install foo`."""
    tool_calls: tuple[str, ...] = ()
    """Those that led to the process, outermost first, worded alike. Its children inherit them."""

    @property
    def chain(self) -> list[str]:
        return [*self.tool_calls, self.command]

    @property
    def process(self) -> ProcessName:
        return {"pid": self.pid, "command": self.command, "span_id": self.span}
