"""Reads the user's registry logins as `docker` does: a helper that fails costs only its own."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from docker import auth
from docker.credentials import CredentialsNotFound, Store, StoreError


def load(report: Callable[[str], None]) -> Any:
    """Returns the logins for Docker's library, which would give up at the first failure."""
    library: Any = auth
    logins = library.load_config()
    logins._get_store_instance = partial(_Helper, report=report)
    return logins


class _Helper:
    """Runs a credential helper. When that fails it reports why, and has no logins."""

    def __init__(self, name: str, report: Callable[[str], None]) -> None:
        self._name, self._report = name, report

    def list(self) -> dict[str, str]:
        return self._ask("its registries", lambda store: dict(store.list()))

    def get(self, registry: str) -> dict[str, str]:
        if login := self._ask(registry, lambda store: store.get(registry)):
            return login
        raise CredentialsNotFound(registry)

    def _ask(self, subject: str, question: Callable[[Any], dict[str, str]]) -> dict[str, str]:
        try:
            with warnings.catch_warnings(action="ignore"):  # Of a missing helper, reported below.
                return question(Store(self._name))
        except CredentialsNotFound:
            pass
        except (StoreError, ValueError, KeyError, TypeError) as error:
            self._report(f"docker-credential-{self._name} gave no login for {subject}: {error}")
        return {}
