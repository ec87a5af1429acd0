"""Finds the paths that `fs deny` rules cover as a run starts, and prepares the rules for init."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..config.settings import SandboxSettings
from ..guest.protocol import Tracing
from ..model import guest_paths
from ..model.mount import Mount
from ..policy.fs_exec_rules import FsExecRule
from ..util.errors import CrenelError
from .case_aliases import other_names

# Each match is a mount, and bubblewrap takes 9,000 arguments.
MATCH_LIMIT = 500
# A few seconds of searching.
SEARCH_LIMIT = 1_000_000


def denials(settings: SandboxSettings, subject: str) -> list[FsExecRule]:
    rules = settings.policy.fs_exec
    return [rule for rule in rules if rule.subject == subject and rule.action == "deny"]


def denied_paths(settings: SandboxSettings, shown: Sequence[Mount]) -> list[Path]:
    """Returns the host's files and folders to hide. All exist, and none lies within another."""
    found: set[Path] = set()
    for rule in denials(settings, "fs"):
        for path in _matches(rule, shown):
            if settings.project.workspace.is_relative_to(path):
                raise CrenelError(f"{rule.origin}: {rule.text} would hide the whole workspace")
            found.add(path)
            if len(found) > MATCH_LIMIT:
                raise CrenelError(
                    f"{rule.origin}: {rule.text} brings the denied paths to more than "
                    f"{MATCH_LIMIT}. Deny their folder instead"
                )
    if found:
        found |= {mount.source for mount in shown if not found.isdisjoint(mount.source.parents)}
    return sorted(found)


def tracing(settings: SandboxSettings, *, shows_host: bool) -> Tracing:
    """Returns what init is to report and refuse. Init names a rule by its index in `denials`."""
    has_rules = any(rule.subject == "fs" for rule in settings.policy.fs_exec)
    wanted = settings.file_calls == "always" or (settings.file_calls == "auto" and has_rules)
    workspace = settings.project.workspace
    views = (Mount(workspace, at, read_only=False) for at in (workspace, guest_paths.PINNED))
    mounts = [*views, *settings.mounts]
    paths = [rule.expression for rule in denials(settings, "fs")]
    if paths and _ignores_case(workspace):
        paths = [f"(?i){expression}" for expression in paths]
    return Tracing(
        commands=not settings.disable_exec,
        missing_programs=shows_host and not settings.disable_exec,
        file_calls=wanted,
        denied_programs=[(rule.word, rule.expression) for rule in denials(settings, "exec")],
        denied_paths=paths,
        mounts=[(str(mount.target), str(mount.source)) for mount in mounts],
    )


def _ignores_case(workspace: Path) -> bool:
    """Returns whether the workspace's file system ignores case.

    It tries an entry too, since a mount point's own name belongs to the outer file system.
    """
    return any(map(other_names, [workspace, *islice(workspace.iterdir(), 1)]))


def _matches(rule: FsExecRule, shown: Sequence[Mount]) -> Iterator[Path]:
    assert rule.base
    if rule.starred in ((), ("**",)):
        found = [rule.base]
    else:
        sources = {mount.source for mount in shown}
        inside = any(map(rule.base.is_relative_to, sources))
        roots = [rule.base] if inside else [s for s in sources if s.is_relative_to(rule.base)]
        found = _search(rule, roots)
    return (Path(os.path.realpath(path)) for path in found if os.path.exists(path))


def _search(rule: FsExecRule, roots: list[Path]) -> Iterator[str]:
    """Yields a rule's matches, following no link.

    An unlistable folder counts: it may hold one.
    """
    covers = re.compile(rule.expression).match
    depth = len(rule.starred) + len(rule.base.parts if rule.base else ()) - 1
    waiting = [(str(root), root.is_dir()) for root in roots]
    for _ in range(SEARCH_LIMIT):
        if not waiting:
            return
        path, is_folder = waiting.pop()
        if covers(f"{path}/"):
            yield path
        elif is_folder and ("**" in rule.starred or path.count("/") < depth):
            try:
                with os.scandir(path) as entries:
                    waiting += ((e.path, e.is_dir(follow_symlinks=False)) for e in entries)
            except PermissionError:
                yield path
            except FileNotFoundError:
                pass
    raise CrenelError(
        f"{rule.origin}: {rule.text} has more than {SEARCH_LIMIT:,} files to search. "
        "Start the pattern further down"
    )
