"""Finds the paths that `fs deny` rules cover as a run starts, and prepares the rules for init."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..config.settings import SandboxSettings
from ..guest.protocol import Tracing
from ..model import guest_paths
from ..model.mount import Mount
from ..policy.fs_exec_rules import FsExecRule
from ..util.errors import CrenelError
from ..workspace.files import within
from .case_aliases import other_names
from .copy_paths import WorkspacePaths

# Each match is a mount, and bubblewrap takes 9,000 arguments.
MATCH_LIMIT = 500
# A few seconds of searching.
SEARCH_LIMIT = 1_000_000


def denials(settings: SandboxSettings, subject: str) -> list[FsExecRule]:
    rules = settings.policy.fs_exec
    return [rule for rule in rules if rule.subject == subject and rule.action == "deny"]


def denied_paths(
    settings: SandboxSettings, shown: Sequence[Mount], kept: WorkspacePaths
) -> list[Path]:
    """Returns the host's files and folders to hide. All exist, and none lies within another.

    For an isolated run, they are those of the user's folder and those of the copy.
    """
    found: set[Path] = set()
    for rule in denials(settings, "fs"):
        matches = _matches(rule, shown)
        for path in with_copies(rule, matches, kept) if kept.is_copy else matches:
            if kept.top.is_relative_to(path) or kept.files == path:
                raise CrenelError(f"{rule.origin}: {rule.text} would hide the whole workspace")
            found.add(path)
            if len(found) > MATCH_LIMIT * (1 + kept.is_copy):
                raise CrenelError(
                    f"{rule.origin}: {rule.text} brings the denied paths to more than "
                    f"{MATCH_LIMIT}. Deny their folder instead"
                )
    for mount in shown if found else ():
        # A rule on a folder above Crenel's own does not cover a copy that is kept there.
        is_copied = kept.is_copy and mount.source.is_relative_to(kept.files)
        above = found.intersection(mount.source.parents)
        if any(at.is_relative_to(kept.files) or not is_copied for at in above):
            found.add(mount.source)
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


def with_copies(rule: FsExecRule, matches: Iterable[Path], kept: WorkspacePaths) -> Iterator[Path]:
    """Yields a rule's matches on the host, and those in a copy, which a run may have changed."""
    assert rule.base
    for path in matches:
        yield from filter(None, [path, kept.resolved(path)])
    if rule.starred in ((), ("**",)):
        found = [rule.base]
    else:
        roots = [
            at for at in (rule.base, kept.top) if within(at, [rule.base]) and within(at, [kept.top])
        ]
        found = map(Path, _search(rule, roots[:1], kept.on_disk))
    yield from filter(None, map(kept.resolved, found))


def _search(
    rule: FsExecRule, roots: list[Path], on_disk: Callable[[Path], Path] | None = None
) -> Iterator[str]:
    """Yields a rule's matches, following no link.

    An unlistable folder counts: it may hold one.
    """
    covers = re.compile(rule.expression).match
    depth = len(rule.starred) + len(rule.base.parts if rule.base else ()) - 1
    waiting = [(str(root), (on_disk(root) if on_disk else root).is_dir()) for root in roots]
    for _ in range(SEARCH_LIMIT):
        if not waiting:
            return
        path, is_folder = waiting.pop()
        if covers(f"{path}/"):
            yield path
        elif is_folder and ("**" in rule.starred or path.count("/") < depth):
            try:
                with os.scandir(on_disk(Path(path)) if on_disk else path) as entries:
                    waiting += (
                        (os.path.join(path, e.name), e.is_dir(follow_symlinks=False))
                        for e in entries
                    )
            except PermissionError:
                yield path
            except FileNotFoundError:
                pass
    raise CrenelError(
        f"{rule.origin}: {rule.text} has more than {SEARCH_LIMIT:,} files to search. "
        "Start the pattern further down"
    )
