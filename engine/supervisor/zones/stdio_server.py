"""Looks after the processes of a zone whose command is an MCP server on stdin and stdout."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ...llm.decoder import TooLarge
from ...proxy.mcp import json_rpc
from ...proxy.mcp.stdio.endpoint import McpEndpoint
from ...proxy.mcp.stdio.server_link import ZoneServer
from ...record.events import ZoneServerDied
from .stdio_process import SIGNALS_AFTER, StdioProcess

if TYPE_CHECKING:
    from ..supervised_sandbox import SupervisedSandbox

# A server answers with its own revision if it lacks this one, and an error is an answer too.
_TRIAL = {
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "crenel", "version": "1"},
    },
}


class StdioServer:
    def __init__(self, zone: "SupervisedSandbox") -> None:
        self._zone = zone
        self.on_death: Callable[[str], None] = lambda _ending: None
        self.on_start: Callable[[], None] = lambda: None
        self._endpoint = McpEndpoint(ZoneServer(str(zone.name), self._start, self._died))
        self._processes: list[StdioProcess] = []
        self._trial: asyncio.Task[None] | None = None

    async def try_out(self) -> str | None:
        """Returns once a process has answered `initialize`, or else how it ended.

        So a server that cannot start stops the run, and what it downloads at its first start is
        there before an agent's own time limit begins.
        """
        outcome: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._trial = asyncio.create_task(_run_trial(self._start(), outcome))
        return await outcome

    async def connect(self, client: str) -> socket.socket:
        """Returns a connection for the proxy of the zone `client`."""
        if self._trial:  # It may hold a lock, or a port, that the next process needs.
            await asyncio.shield(self._trial)
        return self._endpoint.connect(client)

    async def stop(self) -> None:
        """Ends every process, and waits until their last output is recorded."""
        self._endpoint.close("has ended with its zone")
        for process in self._processes:
            process.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(SIGNALS_AFTER["SIGKILL"] + 1):
                for process in self._processes:
                    await process.ended.wait()

    def _start(self) -> StdioProcess:
        process = StdioProcess(self._zone)
        self._processes = [*(each for each in self._processes if not each.ending), process]
        self.on_start()
        return process

    def _died(self, ending: str) -> None:
        message = f"the MCP server of zone {self._zone.name} {ending}"
        self._zone.recorder.event(ZoneServerDied(msg=message, reason=ending))
        self.on_death(ending)


async def _run_trial(process: StdioProcess, outcome: asyncio.Future[str | None]) -> None:
    process.write(json_rpc.write(_TRIAL))
    while True:
        with suppress(TooLarge):
            if (line := await process.read_line()) is None:
                break
            if not (message := json_rpc.read(line)):
                process.log(line)
            elif "method" not in message and not outcome.done():
                outcome.set_result(None)
                process.stop()
    if not outcome.done():
        outcome.set_result(process.ending)
