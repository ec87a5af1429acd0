"""Tells the user of each registry that wanted the login which stayed outside the sandbox."""

import re
from collections.abc import Iterator

from ...policy.rules import RuleTarget
from ..http import headers
from ..http.mitm_adapter import http
from ..origin import Origin

# More hosts than a run's registries, and few enough for the summary.
MOST_HOSTS, MOST_HINTS = 100, 3


class RefusedLogins:
    def __init__(self) -> None:
        self._unanswered: dict[Origin, bool] = {}
        """For each server that has sent a 401, whether no request has brought a login since."""

    def note(self, target: Origin, request: http.Request, status: int) -> None:
        if status == 401 and target.tls and len(self._unanswered) < MOST_HOSTS:
            self._unanswered.setdefault(target, True)
        if target in self._unanswered and headers.values(request, b"authorization"):
            self._unanswered[target] &= status == 401

    def hints(self, granted: set[str]) -> list[str]:
        """Returns the summary's lines. `granted` has the names of the run's grants."""
        targets = [target for target, is_open in self._unanswered.items() if is_open]
        return [hint for target in targets for hint in _hint(target, granted)][:MOST_HINTS]


def _hint(target: Origin, granted: set[str]) -> Iterator[str]:
    from ...credentials import store
    from ...credentials.package_logins import login_for

    grants = filter(None, map(store.find, store.names()))
    names = [grant.name for grant in grants if target.port in grant.ports_at(target.host)]
    start = f"{target.authority} answered 401"
    if names and granted.isdisjoint(names):
        yield f"{start}. You have a grant for it: add --grant {names[0]}"
    elif not names and (login := login_for(RuleTarget(target.host, target.port))):
        name = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", target.host))[:24] or "registry"
        yield (
            f"{start}, and your login in {login.place} stays outside the sandbox. "
            f"Run `crenel grant {name} --host {target.authority}`, and add --grant {name}"
        )
