"""Brings back the run's other branches, its tags and stashes, and moves none of the user's."""

from pathlib import Path

from ..sync import refs
from ..sync.incoming_checks import IncomingChecks, rescue_name
from ..sync.state import GitState, Key, objects_of
from .sides import MergeReport, Sides

_NAMED = ("refs/heads/", "refs/tags/")
_SETTINGS = ("config:branch.", "config:remote.", "config:submodule.")


def bring_other_refs(sides: Sides, report: MergeReport) -> None:
    """Adds to the updates all that the run has gained beside the commits that they hold."""
    user, run, host = sides.user, sides.run, sides.host
    keys = {key for key in sides.changed if _may_come(key) and run.get(key) != user.get(key)}
    keys = {key for key in keys if key.kind != "shallow" or key.name in sides.shallow}
    for key in sorted(key for key in keys if key not in run.values):
        keys.remove(key)
        if key.kind == "ref" and key.name.startswith(_NAMED):
            report.notes.append(f"the run deleted {refs.short(key.name)}; yours stays")
    taken = {key for key in keys if key in sides.updates or _is_users(sides, key)}
    in_use = {name for _, name in host.branches_in_use()}
    after = GitState(dict(user.values))
    for key, value in sides.updates.items():
        after.put(key, value)
    both = GitState(after.values | run.values)
    checks = IncomingChecks(
        host.layout, after, both, taken, in_use, host.remotes_with_address(), True
    )
    verdicts = checks.judge(keys)
    displaced = {*verdicts.overruled, *verdicts.renamed}
    elsewhere = {
        f"branch.{refs.short(key.name)}" for key in displaced if key not in sides.start.values
    }
    for key in run.values:  # In this order, since stash entries have one.
        if key in verdicts.accepted and key.section not in elsewhere:
            sides.updates[key] = verdicts.accepted[key]
    for key in sorted(displaced):
        if key.kind == "ref" and not key.name.startswith("refs/remotes/"):
            rescue(sides, key, report)
    report.notes += verdicts.warnings


def rescue_head(sides: Sides, git_dir: Path, report: MergeReport) -> None:
    """Names the commits on the detached `HEAD` of a checkout that takes none."""
    if (key := Key(git_dir, "ref", "HEAD")) in sides.changed:
        rescue(sides, key, report)


def rescue(sides: Sides, key: Key, report: MergeReport) -> None:
    """Gives a ref that cannot keep its name another, unless the user gets its commits anyway."""
    scratch = sides.scratch
    for oid, kind in scratch.git.look_up(objects_of(key, sides.run.get(key))).values():
        holders = [*sides.brought, *objects_of(key, sides.user.get(key))]
        if kind == "commit" and any(scratch.is_ancestor(oid, each) for each in holders):
            continue
        other = rescue_name(key.name, kind, sides.user, sides.common, sides.updates)
        sides.updates[other] = oid
        old, new = refs.short(key.name), refs.short(other.name)
        report.notes.append(f"the run's {old} comes as {new}, so that yours stays as it is")


def _may_come(key: Key) -> bool:
    if key.kind == "ref":
        return refs.is_shared(key.name)
    return key.kind in ("stash", "shallow") or (
        key.kind == "config" and key.name.startswith(_SETTINGS)
    )


def _is_users(sides: Sides, key: Key) -> bool:
    """Tells whether the user has changed it since, or it is a branch, tag or setting of theirs."""
    is_kept = key.kind == "config" or key.name.startswith(_NAMED)
    return sides.user.get(key) != sides.base.get(key) or (is_kept and key in sides.start.values)
