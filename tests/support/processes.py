"""Finds the processes that a test has started."""

from pathlib import Path


def processes_with(marker):
    def has_marker(process):
        try:
            return marker.encode() in (process / "cmdline").read_bytes()
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if has_marker(process)]
