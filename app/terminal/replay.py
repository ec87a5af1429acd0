"""Old output, made fit to be shown again."""

import re

# A terminal types its answer to a query, and the command that asked has stopped waiting for it.
_SPENT = re.compile(
    rb"\x1b\[(?:\??[\d;]*n|[>=]?0?c|\??\d+\$p|>0?q|\?u|\?\d+m|(?:1[13-689]|2[01])(?:;\d)?t)"
    # Queries of colours, settings and images; the clipboard; desktop notifications.
    rb"|\x1b(?:\][\d;]+\?|P[$+]q|_G|\](?:9|52|99|777);)[^\x07\x1b]*(?:\x07|\x1b\\)"
)


def for_show(output: bytes | bytearray) -> bytes:
    return _SPENT.sub(b"", output)
