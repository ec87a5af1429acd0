"""Refuses the zones that cannot work in a run on a cluster, before any pod is made."""

import re

from ..util.errors import CrenelError
from .settings import Settings

_OR_LOCAL = "or run the zone on this machine with `backend: docker`"


def check_remote_zone(zone: Settings, has_image: bool) -> None:
    """Raises CrenelError for a zone that cannot work beside a `main` that is in a pod."""
    if zone.workspace != "none":
        raise CrenelError(
            "the workspace is in main's pod, which no other sandbox shares a disk with. Leave out "
            "`workspace`, or give the zone a copy of some files with a `:ro` mount"
        )
    if zone.is_remote and (problem := _problem_in_pod(zone, has_image)):
        raise CrenelError(f"{problem}, {_OR_LOCAL}")


def _problem_in_pod(zone: Settings, has_image: bool) -> str | None:
    if zone.dockerfile:
        return "a cluster cannot build a Dockerfile. Push its image and name that"
    if zone.data:
        return "a pod's files end with it, so its data cannot last. Leave out `data`"
    for mount in (mount for mount in zone.mounts if not mount.read_only):
        return f"what a zone's pod writes does not come back. Mount {mount.source} with `:ro`"
    if has_image and zone.entrypoint is None:
        return (
            "Kubernetes does not tell an image's ENTRYPOINT and CMD. Give them as `entrypoint` "
            'and `command`, with `entrypoint: ""` for none'
        )
    if zone.user and not re.fullmatch(r"[0-9]{1,9}:[0-9]{1,9}", zone.user):
        return "a pod's user is chosen before its image can be read. Give `user` as UID:GID"
    return None
