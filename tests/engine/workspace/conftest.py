"""Fixtures for the tests of diff and undo."""

from functools import partial

import pytest

from support.steps import Steps
from support.undoing import crenel_in_process


@pytest.fixture
def cli(workspace):
    """Runs `crenel diff`, `undo` or `redo` in this process."""
    return partial(crenel_in_process, cwd=workspace)


@pytest.fixture
def run(workspace):
    """A run with no sandbox, whose steps the test makes. `src/a.txt` has the lines 1 to 9."""
    (workspace / "src").mkdir()
    (workspace / "src/a.txt").write_text("".join(f"{n}\n" for n in range(1, 10)))
    (workspace / "notes").write_text("mine\n")
    return Steps(workspace)
