"""Finds the sandbox's made-up addresses in its output, and says what each stands for."""

from collections.abc import Callable

from ...guest.network import GATEWAY
from ...util.patterns import lazy_pattern
from ...util.text import first_few
from .output import OutputWindow

# More are not kept, so that a flood of them takes no memory.
ADDRESS_LIMIT = 100

# The range of `network.GATEWAY`. It starts with plain text, which is quick to search for.
_ADDRESS = lazy_pattern(rb"28\.1(?<![\d.]28\.1)[89]\.\d{1,3}\.\d{1,3}(?=\D)")


class PrintedAddresses:
    def __init__(self) -> None:
        self._found: dict[str, None] = {}

    def read(self, output: OutputWindow) -> None:
        if len(self._found) < ADDRESS_LIMIT:
            found = [*dict.fromkeys(_ADDRESS.findall(output.data, output.start))][:ADDRESS_LIMIT]
            self._found |= dict.fromkeys(address.decode() for address in found)

    def warnings(self, name_of: Callable[[str], str]) -> list[str]:
        """Returns lines for the summary. `name_of` returns an address that no name has as it is."""
        lines: list[str] = []
        if GATEWAY in self._found:
            lines.append(
                f"{GATEWAY} in the output is the sandbox's own address and its DNS server's: "
                "a second address of `lo`, which is its only interface"
            )
        if named := [f"{at} for {name}" for at in self._found if (name := name_of(at)) != at]:
            lines.append(
                "the sandbox makes up an address for each name, so the output has "
                + first_few(named)
            )
        return lines
