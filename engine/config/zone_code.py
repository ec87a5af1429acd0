"""Keeps what another sandbox writes from running in a zone that has a grant of its own.

Such a zone may see the workspace, but nothing leads its programs there: the sandbox starts it
elsewhere, with a `PATH` that leaves the workspace out, and its settings may not name the place.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..model.trusted_exec import TrustedExecutables
from ..model.zones import workspace_code_refusal
from .settings import Settings

# The instructions that take files from a build's context.
_READS_CONTEXT = re.compile(
    rb"(?im)^[ \t]*(?:ONBUILD\s+)?(?:COPY|ADD)\b(?!(?:[ \t]+--\S+)*[ \t]+--from=)"
    rb"|--mount=(?!\S{0,500}(?:from=|type=(?:cache|tmpfs|secret|ssh)))"
)


def grant_names(settings: Settings) -> set[str]:
    return {grant.name for grant in settings.grants} | ({"ssh"} if settings.ssh else set[str]())


def check_code(zone: Settings, writable: Sequence[Path], *, is_reviewed: bool) -> None:
    """Raises CrenelError if the zone could run files from the others' `writable` folders, and may
    not. `is_reviewed` says whether trust covers its Dockerfile."""
    if not zone.runs_workspace_code and (way := next(_ways_in(zone, writable, is_reviewed), None)):
        raise workspace_code_refusal(way)


def _ways_in(zone: Settings, writable: Sequence[Path], is_reviewed: bool) -> Iterator[str]:
    others, workspace = TrustedExecutables(writable), zone.project.workspace
    for source in (mount.source for mount in zone.mounts):
        if others.traverses_writable(source) or any(at.is_relative_to(source) for at in writable):
            yield f"it mounts {source}"
    if (file := zone.dockerfile) and others.traverses_writable(file.path):
        if not is_reviewed:
            yield f"it is built from {file.path}"
        if _READS_CONTEXT.search(file.content):
            yield f"its build copies files from {file.path.parent}"
    has_image = bool(zone.image or zone.dockerfile)
    if has_image and zone.workspace == "none":
        return
    if zone.workdir and others.traverses_writable(workspace / zone.workdir):
        yield f"it starts in {workspace / zone.workdir}"
    words = [*(zone.entrypoint or ()), *zone.command]
    program = None if has_image else shutil.which(words[0], path=others.env["PATH"])
    is_installed = program and os.path.isabs(program)
    first = program if program and is_installed else os.devnull
    if named := others.first_untrusted(first, *words, *zone.env.values()):
        yield f"it names {named[:200]}"
    if not has_image and zone.workspace != "none":
        # These would not be found, since the zone starts elsewhere. The refusal says why.
        relative = (word for word in words[bool(is_installed) :] if not os.path.isabs(word))
        yield from (f"it names {word}" for word in relative if os.path.isfile(workspace / word))
