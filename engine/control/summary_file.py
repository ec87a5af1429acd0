"""Lays out the JSON of `--summary`, and writes it to a place that a sandbox may have changed."""

import os
import stat
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import orjson

from ..guest import nofollow
from ..model.cost import total_cost
from ..model.trusted_exec import LINK_LIMIT
from ..record.schema import ExitSource
from ..util.errors import CrenelError
from ..util.paths import closing_fd
from .summary import BlockCounts, RunSummary

# Every summary begins with this, which tells it from the user's other files.
_START = b'{\n  "crenel_summary": '
_FORMAT = 1
_STOPPED = ("denied", "masked", "stand_in")


def document(outcome: RunSummary, exit_code: int, source: ExitSource) -> dict[str, object]:
    """Returns every field. Those that `outcome` does not give are as for a run that never began."""
    local, secrets = outcome["local"], outcome.get("secrets", [])
    spending = outcome.get("spending")
    stopped = {(use["name"], use["source"]) for use in secrets if use["outcome"] in _STOPPED}
    return {
        "crenel_summary": _FORMAT,
        "run_id": None,
        "name": None,
        "exit_code": exit_code,
        "exit_source": source,
        "command_exit_code": None,
        "timed_out": False,
        "error": outcome["error"],
        "record_failure": None,
        "duration_ms": None,
        "blocks": BlockCounts(total=0, network=0, secret=0, mcp=0, budget=0),
        "blocked": outcome["blocked"],
        "secrets_stopped": len(stopped),
        "secrets": secrets,
        "refused": local["refused"],
        "changes": {"created": 0, "changed": 0, "deleted": 0} | local["files"],
        "cost": spending["cost"] if spending else total_cost([]),
        "budget": spending["budget"] if spending else None,
        "zones": outcome.get("zones", []),
        "warnings": local["warnings"],
    }


def resolve(path: Path, may_follow: Callable[[Path], bool], links: int = LINK_LIMIT) -> Path:
    """Returns an absolute path less the links among its folders, if each may be followed."""
    here = Path("/")
    for index, part in enumerate(path.parts[1:-1], 2):
        here = here.parent if part == ".." else here / part
        if os.path.islink(here):
            if not (links and may_follow(here)):
                raise CrenelError(
                    f"--summary: {here} is a link, which a sandbox could have made. "
                    f"If you mean {os.path.realpath(path)}, name that"
                )
            onward = Path(here.parent, here.readlink(), *path.parts[index:])
            return resolve(onward, may_follow, links - 1)
    return here / path.name


def clear(path: Path) -> None:
    """Removes an earlier summary, lest it pass for this run's, and checks that one can be written.

    Raises CrenelError if the name is that of anything else but an empty file.
    """
    with _folder_of(path) as folder:
        with suppress(FileNotFoundError):
            if not _is_replaceable(folder, path.name):
                raise CrenelError(
                    f"--summary: {path} exists, and is not an earlier summary. "
                    "Remove it, or name another file"
                )
            os.unlink(path.name, dir_fd=folder)
        with _draft(folder, b""):
            pass


def write(path: Path, summary: dict[str, object]) -> None:
    """Puts the file in place in one step. It replaces a link of that name, and follows none."""
    content = orjson.dumps(summary, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    with _folder_of(path) as folder, _draft(folder, content) as draft:
        os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)


def _is_replaceable(folder: int, name: str) -> bool:
    if not stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
        return False
    with closing_fd(os.open(name, nofollow.OPEN_READ, dir_fd=folder)) as file:
        return os.read(file, len(_START)) in (b"", _START)


@contextmanager
def _folder_of(path: Path) -> Generator[int]:
    """Opens the file's folder, which it makes if need be, and explains any failure in the block."""
    try:
        with closing_fd(nofollow.open_folder(path.parent, make=nofollow.make_private_in)) as folder:
            yield folder
    except OSError as error:
        raise CrenelError(f"cannot write the summary to {path}: {error.strerror}") from None


@contextmanager
def _draft(folder: int, content: bytes) -> Generator[str]:
    """Yields the name of a new file with that content, and removes it unless it was moved."""
    name = f".crenel-{os.urandom(8).hex()}"
    try:
        with open(name, "xb", opener=partial(os.open, mode=0o600, dir_fd=folder)) as file:
            file.write(content)
        yield name
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
