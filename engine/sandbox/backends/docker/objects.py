"""Lists and removes Crenel's objects in Docker. Each call raises CrenelError with no engine."""

from collections.abc import Callable, Generator
from contextlib import closing, contextmanager
from typing import Any

from docker.errors import APIError

from .engine import explained, find_engine

LABEL = "dev.crenel.run"
VOLUME_LABEL = "dev.crenel.relay"
# The engine's answers when a thing has gone, is going or has come into use.
_GOING = (404, 409)


@contextmanager
def _api() -> Generator[Any]:
    with closing(find_engine().api) as api, explained("the Docker engine failed"):
        yield api


def remove_containers(run_id: str) -> None:
    with _api() as api:
        for container in api.containers(all=True, filters={"label": f"{LABEL}={run_id}"}):
            _removed(api.remove_container, container["Id"], force=True, v=True)


def unused_volumes() -> list[str]:
    """Returns the relay's volumes that no container uses. A run that needs one makes it again."""
    with _api() as api:
        found = api.volumes(filters={"label": VOLUME_LABEL, "dangling": True})
    volumes: list[dict[str, str]] = found["Volumes"] or []
    return sorted(volume["Name"] for volume in volumes)


def remove_volumes(names: list[str]) -> list[str]:
    """Removes the volumes, and returns the names of those that it did remove."""
    with _api() as api:
        return [name for name in names if _removed(api.remove_volume, name)]


def _removed(remove: Callable[..., object], name: str, **options: bool) -> bool:
    try:
        remove(name, **options)
    except APIError as error:
        if error.status_code not in _GOING:
            raise
        return False
    return True


def built_image_sizes() -> list[int]:
    """Returns the size of each image that Crenel built, including layers that it may share."""
    with _api() as api:
        return [image["Size"] for image in api.images(name="crenel")]


def smallest_image() -> tuple[str, str] | None:
    """Returns the id and name of the smallest tagged image that the engine has already."""
    with _api() as api:
        named = [image for image in api.images() if image["RepoTags"]]
    image = min(named, key=lambda image: image["Size"], default=None)
    return image and (image["Id"], image["RepoTags"][0])
