"""Reads what a resumed run takes over from the earlier one, other than its command."""

import os
from collections.abc import Iterator
from contextlib import suppress

import orjson

from ..config.options import OPTIONS, SHORTHANDS, Option
from ..model.secret_name import SecretName
from ..record import runs
from ..record.reader import Query, lines_of
from ..record.redaction.redactor import REDACTED
from ..record.runs import Run
from ..record.schema import DAMAGE, EVENTS
from ..util import paths
from ..util.errors import CrenelError

_BY_FLAG = {option.flag: option for option in (*OPTIONS.values(), *SHORTHANDS) if option.flags}
_STAND_IN = "secret.stand_in"


def check_resumable(run: Run) -> None:
    """Raises CrenelError, with the way on, unless the run can be resumed now."""
    if run.problem:
        raise CrenelError(f"run {run.short_id} cannot be resumed: {run.problem}")
    live = (each for each in runs.live_runs() if run.id in (one.id for one in chain(each)))
    if found := next(live, None):
        how = "is still running" if found.id == run.id else f"goes on as run {found.short_id}"
        raise CrenelError(f"run {run.short_id} {how}. `crenel attach {found.short_id}` joins it")
    if "options" not in run.metadata:
        raise CrenelError(
            f"run {run.short_id} cannot be resumed, since its options were not recorded. "
            "Start it again with `crenel run`"
        )
    if not os.path.isdir(folder := run.metadata["cwd"]):
        raise CrenelError(f"run {run.short_id} cannot be resumed, since {folder} is gone")


def chain(run: Run) -> Iterator[Run]:
    """Yields a run, the one that it resumed, and so on, as far as their records remain."""
    seen: set[str] = set()
    while run.id not in seen and not run.problem:
        seen.add(run.id)
        yield run
        run = runs.load(paths.run_dir(run.metadata.get("resumes", run.id)))


def options_of(run: Run, given: list[tuple[Option, str]]) -> list[tuple[Option, str]]:
    """Returns the run's options and then the `given` ones.

    The record holds no secret, so a variable that held one is copied from the environment.
    """
    found: list[tuple[Option, str]] = []
    variables = {text.partition("=")[0] for option, text in given if option.name == "env"}
    for flag, text in _flags_of(run, given):
        option, name = _BY_FLAG.get(flag), text.partition("=")[0]
        if not option:
            raise CrenelError(f"run {run.short_id} had the option {flag}, which this Crenel lacks")
        if REDACTED not in text:
            found.append((option, text))
        elif option.name != "env":
            if not any(option.flag == other.flag for other, _ in given):
                raise CrenelError(
                    f"the record keeps no secret, so it lacks a part of {flag} {text}. "
                    f"Give that {flag} again"
                )
        elif name in os.environ or name in variables:
            found.append((option, name))
        else:
            raise CrenelError(
                f"run {run.short_id} was given a secret in {name}, which Crenel does not keep. "
                f"Set that variable, or add -e {name}=VALUE"
            )
    return [*found, *given]


def _flags_of(run: Run, given: list[tuple[Option, str]]) -> list[tuple[str, str]]:
    """Returns the run's flags, and those that keep it in its cluster whatever is current by now."""
    place: dict[str, str] = {}
    if pod := run.metadata.get("pod"):
        place["--backend"] = run.metadata["backend"]
        if all(option.flag != "--context" for option, _ in given):
            place |= {"--context": pod["context"], "--namespace": pod["namespace"]}
    typed = [(flag, text) for flag, text in run.metadata.get("options", ()) if flag not in place]
    return [*typed, *place.items()]


def secrets_with_stand_ins(run: Run) -> tuple[SecretName, ...]:
    """Returns the secrets whose stand-ins the model was given, here or in an earlier run."""
    found: set[SecretName] = set()
    for each in chain(run):
        for line in lines_of(each, EVENTS, Query(_STAND_IN.encode())):
            with suppress(*DAMAGE):
                if (event := orjson.loads(line))["event"] == _STAND_IN:
                    found.add(SecretName(event["data"]["name"], event["data"]["source"]))
    return tuple(sorted(found))
