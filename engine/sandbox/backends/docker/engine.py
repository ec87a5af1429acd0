"""Finds the engine that `docker ps` would use, and lists and removes Crenel's objects in it.

Each function raises CrenelError if no engine answers.
"""

import os
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager
from typing import Any

from docker import APIClient, ContextAPI
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env
from requests import RequestException

from ....model.trusted_exec import TrustedExecutables
from ....util.errors import CrenelError
from ..base import BackendUnavailable

LABEL = "dev.crenel.run"
ZONE_LABEL = "dev.crenel.zone"
VOLUME_LABEL = "dev.crenel.relay"
# The engine's answers when a thing has gone, is going or has come into use.
_GOING = (404, 409)


def find_engine(trusted: TrustedExecutables | None = None) -> tuple[Any, bool]:
    """Returns a client of the engine, and whether that runs the same kernel as this machine.

    It looks for ssh with `trusted`, or else in the system's folders.
    """
    fix = "Start one, and check that `docker ps` works for this user"
    try:
        address: dict[str, Any] = dict(kwargs_from_env())
        if "base_url" not in address:
            address = _current_context() | address
        if address.get("base_url", "").startswith("ssh://"):
            fix = "Check that `docker ps` works, and that ssh logs in without a question"
        with _client(address, MINIMUM_DOCKER_API_VERSION, trusted) as api:
            facts = api.version(api_version=False)
        same_kernel = facts.get("KernelVersion") == os.uname().release
        return _client(address, facts["ApiVersion"], trusted), same_kernel
    except (DockerException, OSError, KeyError) as error:
        raise BackendUnavailable(
            f"no Docker engine answers ({_root_cause(error)}). {fix}"
        ) from None


def _current_context() -> dict[str, Any]:
    contexts: Any = ContextAPI
    if not (address := contexts.kwargs_from_context()):
        raise DockerException("the current context does not exist; see `docker context ls`")
    return address


def _client(address: dict[str, Any], version: str, trusted: TrustedExecutables | None) -> Any:
    if address.get("base_url", "").startswith("ssh://"):
        from .ssh import ssh_client

        client: Any = ssh_client(address["base_url"], version, trusted)
    else:
        client = APIClient(version=version, **address)
    # Or requests would take a proxy, a CA and a login from settings that are meant for the web.
    client.trust_env = False
    return client


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error)


@contextmanager
def explained(what: str) -> Generator[None]:
    try:
        yield
    except APIError as error:
        raise CrenelError(f"{what}: {error.explanation}") from None
    except (DockerException, RequestException) as error:
        raise CrenelError(f"{what}: {_root_cause(error)}") from None


@contextmanager
def client() -> Generator[Any]:
    api, _ = find_engine()
    with closing(api), explained("the Docker engine failed"):
        yield api


def remove_containers(run_id: str) -> None:
    with client() as api:
        remove_labelled(api, f"{LABEL}={run_id}")


def remove_labelled(api: Any, label: str) -> None:
    """Removes the containers that have a label, with their nameless volumes."""
    for container in api.containers(all=True, filters={"label": label}):
        _removed(api.remove_container, container["Id"], force=True, v=True)


def unused_volumes() -> list[str]:
    """Returns the relay's volumes that no container uses. A run that needs one makes it again."""
    with client() as api:
        found = api.volumes(filters={"label": VOLUME_LABEL, "dangling": True})
    volumes: list[dict[str, str]] = found["Volumes"] or []
    return sorted(volume["Name"] for volume in volumes)


def remove_volumes(names: list[str]) -> list[str]:
    """Removes the volumes, and returns the names of those that it did remove."""
    with client() as api:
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
    with client() as api:
        return [image["Size"] for image in api.images(name="crenel")]


def smallest_image() -> tuple[str, str] | None:
    """Returns the id and name of the smallest tagged image that the engine has already."""
    with client() as api:
        named = [image for image in api.images() if image["RepoTags"]]
    image = min(named, key=lambda image: image["Size"], default=None)
    return image and (image["Id"], image["RepoTags"][0])
