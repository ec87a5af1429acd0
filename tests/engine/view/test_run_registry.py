"""The watch behind the list of runs."""

import asyncio

from crenel.engine.view import run_registry


async def test_a_cancelled_watch_ends_without_waiting_for_its_time_out(tmp_path, monkeypatch):
    monkeypatch.setattr(run_registry, "RECHECK_MS", 3_600_000)
    seen = asyncio.Event()

    async def watch():
        async for _ in run_registry.changes(tmp_path):
            seen.set()

    task = asyncio.create_task(watch())
    while not seen.is_set():
        (tmp_path / "file").write_text("changed")
        await asyncio.sleep(0.1)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
