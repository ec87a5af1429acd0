"""A made-up address is found wherever the output is cut, and no longer number is taken for one."""

from crenel.engine.supervisor.hints.output import OutputWindows
from crenel.engine.supervisor.hints.printed_addresses import PrintedAddresses


def test_addresses_are_found_at_any_cut():
    output = b"128.18.0.1 1.28.18.0.1 to 28.18.0.12:80, 28.19.255.254"
    for cut in range(len(output)):
        addresses, windows = PrintedAddresses(), OutputWindows()
        windows.readers.append(addresses.read)
        windows.add("stdout", output[:cut])
        windows.add("stdout", output[cut:])
        windows.close()
        (line,) = addresses.warnings(lambda _: "a.test")
        assert line.endswith("has 28.18.0.12 for a.test, 28.19.255.254 for a.test")
