import asyncio

import pytest

from support.gates import Bench
from support.proxying import net  # noqa: F401


@pytest.fixture
async def bench(workspace):
    """Makes authorizers, and closes them while their event loop still runs."""
    made = []

    def make(*lines, **settings):
        made.append(Bench(workspace, *lines, **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()
    await asyncio.sleep(0)
