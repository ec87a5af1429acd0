"""Finds the engine that `docker ps` would use, and puts its failures into words."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any, NamedTuple

from docker import APIClient, ContextAPI
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env
from requests import RequestException

from ....model.trusted_exec import TrustedExecutables
from ....util.errors import CrenelError
from ..base import BackendUnavailable


class Engine(NamedTuple):
    api: Any
    may_be_local: bool
    """False if it runs another kernel than this machine does."""


def find_engine(trusted: TrustedExecutables | None = None) -> Engine:
    """Connects to the engine. It looks for ssh with `trusted`, or else in the system's folders."""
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
        return Engine(_client(address, facts["ApiVersion"], trusted), same_kernel)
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
