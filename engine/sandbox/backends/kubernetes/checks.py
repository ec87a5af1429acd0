"""Checks that a run can go to a cluster at all, before anything is sent."""

from ....config.settings import SandboxSettings
from ....util.errors import CrenelError


def check_image(settings: SandboxSettings) -> str:
    """Returns the sandbox's image. Raises CrenelError if it has none that a node could pull."""
    if file := settings.dockerfile:
        raise CrenelError(
            f"a cluster cannot build {file.path}. Build the image, push it to a registry that the "
            "nodes can reach, and name it with --image"
        )
    if not settings.image:
        raise CrenelError(
            "a pod needs an image, since it cannot show this machine's programs. Name one that "
            "the nodes can pull, with --image"
        )
    return settings.image
