"""Decides, for one repository after another, where a run's commits go."""

import hashlib
import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from ....util.errors import CrenelError
from ....util.text import escape_controls, first_few
from ... import files
from ..directory import Directory
from ..repositories import is_repository
from ..sync.incoming_checks import obstacle_to_branch
from ..sync.index import GITLINK
from ..sync.state import Key
from .branch import UncommittedWork
from .commits import CommitConflict, CommitLanding, operation_in
from .other_refs import bring_other_refs, rescue_head
from .run_files import RunFiles
from .secret_search import SecretSearch
from .sides import MergeReport, Sides
from .staged import update_index
from .tree_merge import TreeMerger


class RepositoryPlanner:
    """Fills in the updates of each repository that it is given, and gathers their report."""

    def __init__(self, workspace: Path, changed: RunFiles, message: str) -> None:
        self._workspace, self._files, self._message = workspace, changed, message
        self.report, self.left_out = MergeReport(), set(changed.outside)
        """`left_out` has the paths that new branches do not hold."""
        self._branch_tips: dict[Path, str] = {}
        """The commit that holds the work of each work tree."""

    def onto_current_branches(self, sides: Sides) -> None:
        if self._meets_users_operation(sides) or not sides.changed:
            return
        for git_dir, top, _ in sides.mirror.original.shown:
            own = MergeReport(replaced=self.report.replaced)
            if top and git_dir in sides.user.indexes:
                merger = TreeMerger(sides.scratch, own.replaced, self._files, top)
                try:
                    tip = CommitLanding(sides, git_dir, merger, own).land(self._message)
                    update_index(sides, git_dir, tip, merger)
                    old = sides.tip(sides.user, git_dir)
                    own.notes += self._unseen(sides, top, old, tip, merger.renamed)
                except CommitConflict as conflict:
                    own.conflicts.append(str(conflict))
                if merger.kept:
                    paths = first_few(sorted(merger.kept))
                    own.notes.append(
                        f"the run only committed your edits to {paths}; your later ones win"
                    )
            else:
                rescue_head(sides, git_dir, own)
            self._tell(own, top or git_dir)
        self._bring_the_rest(sides)

    def onto_new_branch(self, sides: Sides, name: str, secrets: SecretSearch) -> None:
        checkouts = [(at, top) for at, top, _ in sides.mirror.original.shown if top]
        for number, (git_dir, top) in enumerate(checkouts):
            inner = {
                str(other.relative_to(top)): commit
                for other, commit in self._branch_tips.items()
                if top in other.parents
            }
            start, tip = sides.tip(sides.start, git_dir), sides.tip(sides.run, git_dir)
            if not (inner or self._files.under(top) or tip != start):
                continue
            scratch, uncommitted = sides.scratch, UncommittedWork(sides, git_dir, top, self._files)
            if (tree := uncommitted.tree(secrets, inner)) != scratch.tree_of(tip):
                tip = scratch.new_commit(tree, [tip], sides.identity, self._message)
            self.left_out |= uncommitted.left_out
            if tip and tip != start:
                self._branch_tips[top] = tip
                self._add_branch(sides, f"{name}-{git_dir.name}" if number else name, tip)
                commits = scratch.describe(scratch.walk(tip, [start]))
                self._tell(MergeReport(commits, notes=self._unseen(sides, top, start, tip)), top)
        if sides.changed:
            self._bring_the_rest(sides)

    def _meets_users_operation(self, sides: Sides) -> bool:
        """Reports a merge or rebase begun since the run's start, whose abort would lose files."""
        for git_dir, top, _ in sides.mirror.original.shown:
            if top and self._files.under(top) and is_repository(sides.common):
                operation = operation_in(sides.user, git_dir)
                if operation and operation != operation_in(sides.start, git_dir):
                    why = f"you have a {operation} under way. Finish or abort it first"
                    self._tell(MergeReport(conflicts=[why]), top)
                    return True
        return False

    def _unseen(
        self,
        sides: Sides,
        top: Path,
        old: str | None,
        new: str | None,
        renamed: Container[str] = (),
    ) -> list[str]:
        """Returns a note on what commits hold that neither the run's diff nor the folder shows."""
        changes = sides.scratch.diff(old, new)
        paths = [
            path
            for path, (_, entry) in changes.items()
            if self._files.is_untouched(top, path)
            and path not in renamed
            and not f"{entry}".startswith(GITLINK)
            and (entry and entry.partition(" ")[2]) != _blob_id(top, path, sides)
        ]
        if not paths:
            return []
        return [
            f"only the commits change these, so `crenel diff` lacks them: {first_few(paths, 20)}"
        ]

    def _add_branch(self, sides: Sides, name: str, tip: str) -> None:
        if why := obstacle_to_branch(name, sides.user, sides.common):
            raise CrenelError(escape_controls(f"cannot make the branch {name}: {why}"))
        sides.updates[Key(sides.common, "ref", f"refs/heads/{name}")] = tip
        sides.brought.append(tip)

    def _bring_the_rest(self, sides: Sides) -> None:
        bring_other_refs(sides, own := MergeReport())
        tops = (top for _, top, _ in sides.mirror.original.shown if top)
        self._tell(own, next(tops, sides.common))

    def _tell(self, own: MergeReport, place: Path) -> None:
        """Adds the lines about one work tree or repository to the report."""
        is_inner = self._workspace in place.parents
        prefix = f"{place.relative_to(self._workspace)}: " if is_inner else ""
        self.report.commits += (prefix + line for line in own.commits)
        self.report.conflicts += (prefix + line for line in own.conflicts)
        self.report.notes += (prefix + line for line in own.notes)


def _blob_id(top: Path, path: str, sides: Sides) -> str | None:
    """Returns the id that git gives a file of the user's, unconverted, or None if there is none."""
    digest = hashlib.new(sides.mirror.original.algorithm)
    if (text := files.link_at(top / path)) is not None:
        digest.update(b"blob %d\0%s" % (len(target := os.fsencode(text)), target))
        return digest.hexdigest()
    with suppress(OSError), Directory(top).open(path) as file:
        digest.update(b"blob %d\0" % os.fstat(file.fileno()).st_size)
        while part := file.read(1 << 20):
            digest.update(part)
        return digest.hexdigest()
    return None
