"""Finds the host's paths that `fs` rules name, and the mounts that the allow rules come to."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..model.mount import Mount
from ..policy.fs_exec_rules import FsExecRule, split_at_star
from ..util.errors import CrenelError
from . import values


def resolved_rule(words: list[str], source: values.ValueSource) -> FsExecRule:
    """Parses an `fs` or `exec` rule. In any file, a relative path starts from the workspace."""
    rule = FsExecRule.parse(words, source.origin)
    if rule.subject == "exec":
        return rule
    workspace = source.unreviewed or source.folder
    fixed = os.path.expanduser(split_at_star(rule.word)[0])
    if fixed.startswith("~") and rule.word.startswith("~"):
        raise CrenelError(f"there is no such user. For a name that starts with ~, write ./{fixed}")
    if rule.action == "deny":  # Wherever a link leads, hiding that gives nothing away.
        return rule._replace(base=Path(os.path.realpath(workspace / fixed)))
    base = values.path(fixed, source._replace(folder=workspace))
    written = Path("/", os.path.normpath(workspace / fixed).lstrip("/"))
    return rule._replace(base=base, place=base if written.is_relative_to(workspace) else written)


def allowed(rules: Iterable[FsExecRule]) -> list[Mount]:
    return [
        Mount(rule.base, rule.place, read_only=rule.action == "allow_read")
        for rule in rules
        if rule.base and rule.place
    ]


def mounts_for(rules: Sequence[FsExecRule], workspace: Path) -> tuple[list[Mount], list[str]]:
    """Returns the mounts, and notes on missing paths. An allow rule never takes a right away."""
    wanted = allowed(rules)
    absent = {mount.source for mount in wanted if not os.path.exists(mount.source)}
    writable = {workspace, *(mount.target for mount in wanted if not mount.read_only)}
    mounts = [
        mount
        for mount in wanted
        if mount.source not in absent
        and not (mount.read_only and mount.target in writable)
        and writable.isdisjoint(mount.target.parents)
    ]
    return mounts, [f"{path} does not exist, so it is not shown" for path in sorted(absent)]
