"""Lists the keys that act on the selected run, from every view.

To add one, write a module with `perform(screen, run)` in `app/dashboard/actions/` and list it here.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..engine.record.runs import Run
from ..engine.view.port_rows import unpublished
from ..engine.view.run_registry import RunRegistry
from .keys import key


class RunKey(NamedTuple):
    key: str
    module: str
    meaning: str
    footer: str
    suits: Callable[[Run, RunRegistry], bool]
    """Tells whether the footer offers the key for this run. It must not read the disk."""


def is_live(run: Run, _registry: RunRegistry) -> bool:
    return run.state == "running"


def _has_server(run: Run, registry: RunRegistry) -> bool:
    return bool(unpublished(registry.statuses.get(run.id)))


def _has_work(run: Run, registry: RunRegistry) -> bool:
    overview = registry.overview(run)
    has_changes = bool(overview.files) if run.state == "running" else overview.state == "review"
    return bool(run.metadata.get("copy_id")) and has_changes


def _has_ended(run: Run, _registry: RunRegistry) -> bool:
    return run.state != "running" and not run.problem


def _has_changes(run: Run, registry: RunRegistry) -> bool:
    return _has_ended(run, registry) and bool(registry.overview(run).files)


RUN_KEYS = [
    RunKey("i", "attach", "Attach this terminal to the run", "attach", is_live),
    RunKey("S", "shell", "Open a shell in its sandbox", "shell", is_live),
    RunKey("P", "publish", "Publish the port that listens, or choose one", "publish", _has_server),
    RunKey("Y", "apply", "Apply an isolated run's work to your folder", "apply", _has_work),
    RunKey("U", "undo", "Undo the run, or its apply", "undo all", _has_changes),
    # Not R: without its Shift, that would allow a request for the rest of the run.
    RunKey("C", "resume", "Resume the run, and continue its conversation", "resume", _has_ended),
]

RUN_BINDINGS = [key(k.key, f"act('{k.module}')", k.meaning, k.footer) for k in RUN_KEYS]


def unsuited(run: Run | None, registry: RunRegistry) -> set[str]:
    """Returns the actions that are of no use with this run."""
    return {f"act('{k.module}')" for k in RUN_KEYS if not (run and k.suits(run, registry))}
