"""Finds, outside a run, the secrets that one would know at its start."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from ...model.project import Project
from ...model.secret_name import SecretName
from ...record.events import Report, RunEvent
from ...record.redaction.known_secrets import KnownSecrets
from ...record.redaction.redactor import Redactor
from ...record.redaction.secret_values import add_variables
from ...util import paths
from ...util.errors import CrenelError
from ..monitor_process import check_workspace
from ..watched_tree import WatchedTree, listings_file
from ..watcher import Watcher
from .secret_files import SecretFiles


def preview(
    project: Project, variables: Mapping[str, str], warn: Callable[[str], None]
) -> list[SecretName]:
    """Returns the names of the secrets in the variables and in the workspace's files."""
    redactor, reported = Redactor(), list[RunEvent]()
    add_variables(variables, redactor.known)
    add_workspace_secrets(project, redactor.known, reported.append)
    for event in reported:
        if event.is_warning:
            warn(redactor.text(event.msg))
    return [SecretName(*map(redactor.text, name)) for name in redactor.known.listed()]


def add_workspace_secrets(project: Project, known: KnownSecrets, report: Report) -> None:
    """Adds the secrets that the workspace's files hold now."""
    with suppress(CrenelError):  # No run starts in such a folder, and it may be a whole disk.
        check_workspace(project.workspace)
        skipped = paths.state_dir(), paths.config_dir()
        (
            tree := WatchedTree(project.workspace, listings_file(project), Watcher(), skipped)
        ).survey()
        SecretFiles(project.workspace, known, report).add(tree.take_secret_files())
