"""Recycles released copies as spares, so that a project's next isolated run starts at once."""

from ...util import paths
from .copies import WorkspaceCopy


def release(copy: WorkspaceCopy, *, force: bool) -> bool:
    """Does as `WorkspaceCopy.release` says."""
    with copy.locked():
        if copy.is_in_use() or (not force and copy.has_unapplied_work()):
            return False
        paths.remove_tree(copy.folder)
    return True
