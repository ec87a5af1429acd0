"""`crenel status` prints the counts of runs, the disk space in use and the export backlog."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import suppress

from ...engine.config.user import user_config
from ...engine.control import client
from ...engine.control.summary import ZoneStatus
from ...engine.export.outbox import Backlog, backlogs
from ...engine.housekeeping import orphans
from ...engine.housekeeping.stored_data import data_sizes
from ...engine.housekeeping.unapplied import awaiting_apply
from ...engine.record.runs import Run, all_runs
from ...engine.sandbox.zone_data import data_sets
from ...engine.util import paths
from ...engine.util.disk_usage import disk_use, size
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted, escape_controls
from ...engine.workspace.isolated.copies import copies_dir, fresh_homes_dir, spares_dir
from ...engine.workspace.isolated.layers.store import layers_dir
from ..output import add_output_option, paint, print_json, print_lines

_STATES = ("running", "exited", "crashed")


def configure(parser: ArgumentParser) -> None:
    add_output_option(parser)


def main(args: Namespace) -> int:
    config, runs = user_config(), all_runs()
    states = Counter[str]("damaged" if run.problem else run.state for run in runs)
    counts = dict.fromkeys(_STATES, 0) | states
    kept = [run for run in runs if run.is_kept]
    unapplied = awaiting_apply(runs)
    zones = _live_zones(runs)
    pods = [note.stem.partition(".")[2] for note in orphans.pods_left()]
    used, waiting = _disk_use(), backlogs(config)
    if args.output == "json":
        limits = {"keep_days": config.keep_days, "keep_runs": config.keep_runs}
        limits["max_store_mb"] = config.max_store_mb
        export = {"export": waiting} if waiting else {}
        about = {"runs": counts, "kept": [run.id for run in kept], **limits, "bytes": used}
        about |= {"zones": {run.id: found for run, found in zones}} if zones else {}
        about |= {"pods_left": pods} if pods else {}
        print_json(about | {"unapplied": [run.id for run in unapplied]} | export)
        return 0
    _section(
        "Runs",
        *(f"{state.capitalize()}: {count}" for state, count in counts.items()),
        f"Kept: {', '.join(map(_label, kept)) or 'none'}",
        f"Pruned after {config.keep_days} days, or past {config.keep_runs} runs of a project",
    )
    if zones:
        print()
        _section("Zones", *(_zone_states(*each) for each in zones))
    if pods:
        print()
        _section("Pods Left", *pods, "Delete them: crenel logs prune")
    if unapplied:
        print()
        _section("Not Applied", *map(_to_apply, unapplied))
    print()
    usage = {name: _usage(name, count) for name, count in used.items()}
    usage["checkpoints"] += f" (the cap is {size(config.store_cap)})"
    _section("Disk Usage", *usage.values())
    if waiting:
        print()
        _section("Export", *(line for backlog in waiting for line in _backlog(backlog)))
    return 0


def _live_zones(runs: list[Run]) -> list[tuple[Run, list[ZoneStatus]]]:
    found: list[tuple[Run, list[ZoneStatus]]] = []
    for run in (run for run in runs if run.zones and run.state == "running"):
        with suppress(CrenelError):  # It is starting or ending.
            found.append((run, client.status(run.id).get("zones", [])))
    return found


def _zone_states(run: Run, zones: list[ZoneStatus]) -> str:
    states = (f"{zone['name']} {zone['state']}" for zone in zones)
    return f"{_label(run)}: {', '.join(states)}"


def _to_apply(run: Run) -> str:
    return f"{_label(run)} in {run.metadata['cwd']} → crenel apply {run.label}"


def _backlog(backlog: Backlog) -> list[str]:
    entries, runs = counted(backlog["entries"], "entry"), counted(len(backlog["runs"]), "run")
    amount = f"{entries} of {runs} {'waits' if backlog['entries'] == 1 else 'wait'}"
    line = f"{backlog['url']}: {amount if backlog['runs'] else 'nothing waits'}"
    if backlog["problem"]:
        return [line, f"  Last attempt: {backlog['problem']}", "  Try now: crenel export --waiting"]
    return [line]


def _disk_use() -> dict[str, int | None]:
    homes = paths.state_dir().glob("projects/*/home")
    isolated = copies_dir(), spares_dir(), layers_dir(), fresh_homes_dir()
    return {
        "runs": disk_use(paths.runs_dir()),
        "images": _images(),
        "project_homes": sum(map(disk_use, homes)),
        "checkpoints": disk_use(paths.checkpoints_dir()),
        "isolated_copies": sum(map(disk_use, isolated)),
    } | _zone_data()


def _zone_data() -> dict[str, int | None]:
    sizes = data_sizes(data_sets(None))
    return {"zone_data": None if None in sizes else sum(filter(None, sizes))} if sizes else {}


def _images() -> int | None:
    from ...engine.sandbox.backends.docker.engine import built_image_sizes

    try:
        return sum(built_image_sizes())
    except CrenelError:
        return None


def _usage(name: str, count: int | None) -> str:
    amount = "unknown, since no Docker engine answers" if count is None else size(count)
    return f"{name.replace('_', ' ').capitalize()}: {amount}"


def _label(run: Run) -> str:
    return f"{run.short_id} ({name})" if (name := run.metadata["name"]) else run.short_id


def _section(title: str, *lines: str) -> None:
    print_lines([paint(f"{title}:", "bold"), *(f"  {escape_controls(line)}" for line in lines)])
