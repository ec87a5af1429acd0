"""The wait for a relayed command's last output leaves the supervisor's loop free."""

import asyncio
import os
from unittest.mock import Mock

from crenel.engine.supervisor.console import Console


def test_the_loop_runs_while_the_last_output_is_on_its_way():
    recorder = Mock()
    console = Console(recorder, None, Mock(), relayed=True, reads_screen=False)
    reader, writer = os.pipe()

    def arrive():
        os.write(writer, b"last")
        os.close(writer)

    async def run():
        console.start([os.open(os.devnull, os.O_WRONLY)], {"stdout": reader}, close_stdin=True)
        asyncio.get_running_loop().call_soon(arrive)
        await console.drain()
        await console.finish_recording()

    asyncio.run(run())
    recorder.console.assert_called_once_with("stdout", b"last")
