"""Fits the user's index to their branch's new tip, and keeps what they have staged."""

from pathlib import Path

from ....guest.secret_file_names import holds_secrets
from ....util.text import first_few
from ...diff.merge import MergeConflict
from ..sync import index
from ..sync.state import Key
from .commits import CommitConflict
from .scratch import TreeEntry
from .sides import Sides
from .tree_merge import TreeMerger


def update_index(sides: Sides, git_dir: Path, tip: str | None, merger: TreeMerger) -> None:
    """Adds the changes of one checkout's index to the updates. Raises CommitConflict."""
    users, runs = sides.user.indexes[git_dir], sides.run.indexes[git_dir]
    values: dict[str, str | None] = {}
    conflicts: list[str] = []
    for path, (old, new) in sides.scratch.diff(sides.tip(sides.user, git_dir), tip).items():
        present = users.value(path)
        try:
            if index.is_unmerged(present):
                raise MergeConflict
            staged = index.tree_entry(present)
            # What was staged when the run began is in the run's own index too.
            is_inherited = present == sides.base.get(Key(git_dir, "index", path))
            try:
                merged = merger.merge_entry(path, old, new, staged)
            except MergeConflict:
                if not is_inherited:
                    raise
                merged = new
            values[path] = merged and index.with_flags(merged, present or runs.value(path))
        except MergeConflict:
            conflicts.append(path)
    values |= _staged_by_run(sides, git_dir, tip, values)
    conflicts += users.clashes(values)
    conflicts += (
        path for path, value in values.items() if value and not index.is_valid(path, value)
    )
    if conflicts:
        paths = first_few(sorted(conflicts), 5)
        raise CommitConflict(f"the run's commits and what you have staged conflict in {paths}")
    sides.updates |= {Key(git_dir, "index", path): value for path, value in values.items()}


def _staged_by_run(
    sides: Sides, git_dir: Path, tip: str | None, planned: dict[str, str | None]
) -> dict[str, str | None]:
    """Returns what the run staged and did not commit, at the paths that the user has left alone."""
    keys = [key for key in sides.changed if key.kind == "index" and key.git_dir == git_dir]
    if not keys:
        return {}
    committed = sides.scratch.entries(runs_tip := sides.tip(sides.run, git_dir))
    moved = sides.scratch.diff(runs_tip, tip)
    found: dict[str, str | None] = {}
    for key in keys:
        path, value = key.name, sides.run.get(key)
        head: TreeEntry = committed.get(path)
        present = planned.get(path, sides.user.get(key))
        is_left_alone = path not in moved and (
            index.tree_entry(present) == head or present == sides.base.get(key)
        )
        is_plain = not (index.is_unmerged(value) or index.is_unmerged(present))
        # The user's next commit would hold it, and their git would enter a new gitlink's folder.
        is_risky = index.is_gitlink(value) or (holds_secrets(path) and not head)
        # The run may unstage what an earlier apply staged, but nothing that the user did.
        came_by_apply = present == sides.base.get(key) != sides.start.get(key)
        is_news = index.tree_entry(value) != head or came_by_apply
        if is_left_alone and is_plain and not is_risky and is_news:
            found[path] = value
    return found
