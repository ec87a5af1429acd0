"""A made-up address is found wherever the output is cut, and no longer number is taken for one."""

from crenel.engine.supervisor.printed_addresses import PrintedAddresses


def test_addresses_are_found_at_any_cut():
    output = b"128.18.0.1 1.28.18.0.1 to 28.18.0.12:80, 28.19.255.254"
    for cut in range(len(output)):
        addresses = PrintedAddresses()
        addresses.read_output("stdout", output[:cut])
        addresses.read_output("stdout", output[cut:])
        (line,) = addresses.warnings(lambda _: "a.test")
        assert line.endswith("has 28.18.0.12 for a.test, 28.19.255.254 for a.test")
