"""Starts and stops all of a run's zones side by side, as far as `depends_on` allows."""

import asyncio
from collections.abc import Callable, Sequence

from ...control.summary import ZoneStatus
from ...util.errors import CrenelError
from ..run_context import RunContext
from ..supervised_sandbox import PreparedSandbox, SupervisedSandbox
from . import zone_events
from .life_cycle import ZoneLifeCycle

# After this many seconds, the user is told which zones the command still waits for.
SLOW_START = 2


class ZoneGroup:
    def __init__(self, run: RunContext, prepared: Sequence[PreparedSandbox]) -> None:
        """Each of `prepared` comes after those that it depends on."""
        self._run = run
        self._zones = [ZoneLifeCycle(SupervisedSandbox(run, each)) for each in prepared]
        self._main_began = False

    def statuses(self) -> list[ZoneStatus]:
        return [each.status() for each in self._zones]

    async def start(self, say: Callable[[str], None]) -> None:
        """Returns once every zone answers. Raises `CrenelError` as soon as one will not."""
        notice = asyncio.get_running_loop().call_later(SLOW_START, self._tell_of_wait, say)
        starts: dict[str, asyncio.Task[None]] = {}

        async def start_in_turn(zone: ZoneLifeCycle) -> None:
            for name in zone.zone.settings.depends_on:
                await starts[name]
            await zone.start()

        starts |= {each.name: asyncio.create_task(start_in_turn(each)) for each in self._zones}
        try:
            await asyncio.gather(*starts.values())
        finally:
            notice.cancel()
            for task in starts.values():
                task.cancel()
        for each in self._zones:
            if each.state == "died":
                await each.stop()
                raise CrenelError(f"zone {each.name} {each.problem}")

    def main_started(self) -> None:
        self._main_began = True
        zone_events.record_start(self._run.main)

    async def stop(self, main_code: int | None) -> list[str]:
        """Ends each zone after those that depend on it. Returns lines for the exit summary."""
        if self._main_began:
            zone_events.record_exit(self._run.main, main_code)
        stops: dict[ZoneLifeCycle, asyncio.Task[None]] = {}

        async def stop_in_turn(zone: ZoneLifeCycle) -> None:
            for other, stopped in stops.items():
                if zone.name in other.zone.settings.depends_on:
                    await stopped
            await zone.stop()

        stops |= {each: asyncio.create_task(stop_in_turn(each)) for each in self._zones}
        await asyncio.gather(*stops.values())
        troubled = (each for each in self._zones if each.problem and each.state != "failed")
        return [f"zone {each.name} {each.problem}" for each in troubled]

    def kill_slow(self) -> None:
        for each in self._zones:
            each.kill_if_slow()

    def _tell_of_wait(self, say: Callable[[str], None]) -> None:
        for each in self._zones:
            if each.state == "starting":
                logs = f"crenel logs {self._run.recorder.run_id[:8]} --zone {each.name}"
                say(f"waiting for zone {each.name} to {each.wait_notice}; see → {logs}")
