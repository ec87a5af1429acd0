"""Says in the exit summary which grant would have let ssh, and so git, log in to a host."""

import os
from collections.abc import Container, Iterable
from contextlib import suppress

from ...control.summary import Blocked
from ...policy.hosts import bracketed, split_destination
from ...record.events import CommandFields
from ...util.errors import CrenelError
from ...util.patterns import lazy_pattern
from ...util.text import first_lines

SUMMARY_LINES = 3
# Hosts that are remembered.
_HOST_LIMIT = 100
# What ssh exits with if it could not connect or log in.
_SSH_FAILED = 255
_GIT_COMMAND = lazy_pattern(r"git-(upload-pack|upload-archive|receive-pack|lfs-\w+) ")


class SshHints:
    def __init__(self, granted: Container[str]) -> None:
        self._granted = granted
        self._failed: dict[str, None] = {}

    def command_failed(self, command: CommandFields, code: int) -> None:
        """Notes the host, if this is ssh as git starts it: `ssh [-p PORT] USER@HOST COMMAND`."""
        argv = command["argv"]
        is_ssh = len(argv) > 2 and os.path.basename(argv[0]) == "ssh"
        if is_ssh and code == _SSH_FAILED and _GIT_COMMAND.match(argv[-1]):
            port = argv[-3] if argv[-4:-3] == ["-p"] else "22"
            if len(self._failed) < _HOST_LIMIT:
                self._failed[f"{bracketed(argv[-2].rpartition('@')[2])}:{port}"] = None

    def warnings(self, blocked: Iterable[Blocked]) -> list[str]:
        refused = (row["destination"] for row in blocked if row["destination"].endswith(":22"))
        lines: dict[str, None] = {}
        for destination in (*self._failed, *refused):
            with suppress(CrenelError):  # The sandbox chose the text.
                host, port = split_destination(destination)
                if host not in self._granted:
                    lines[_advice(host, port)] = None
        return first_lines([*lines], SUMMARY_LINES)


def _advice(host: str, port: int | None) -> str:
    given = bracketed(host) + ("" if port == 22 else f":{port}")
    token = ". For git, `--grant github` does too, over HTTPS" * (host == "github.com")
    return (
        f"ssh to {given} failed, and none of your keys is in the sandbox. To use your ssh-agent "
        f"there, run `crenel grant ssh --host {given}` and add `--grant ssh`{token}"
    )
