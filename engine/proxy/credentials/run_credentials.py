"""Holds a run's secrets for the proxy, and records their use. It exists only if there are any."""

from collections.abc import Sequence

from ...credentials.runtime_secrets import Credential
from ...policy.request import Request
from ...record.events import CredentialUnresolved, CredentialUsed, StrayPlaceholder
from ...record.writer import Recorder
from ...util.errors import CrenelError
from ...util.text import counted
from ..origin import Origin, Refusal
from .masks import Masks

# A stray placeholder has one event for each destination, up to this many. Requests are all marked.
MOST_STRAYS = 1000
# More would crowd the summary.
SUMMARY_STRAYS = 5


class RunCredentials:
    def __init__(
        self, credentials: Sequence[Credential], others: Sequence[str], recorder: Recorder
    ) -> None:
        """Masks and redacts all the secrets. Those in `others` are never injected."""
        self.credentials = credentials
        self._strays: dict[tuple[str, str], str] = {}
        """A message for each grant and destination."""
        self._recorder = recorder
        self._secrets = {*others, *(credential.secret for credential in credentials)}
        self.masks = Masks(self._secrets)
        for secret in self._secrets:
            recorder.redactor.add(secret)

    def is_granted(self, target: Origin) -> bool:
        return any(target.port in each.grant.ports_at(target.host) for each in self.credentials)

    async def renew(self, credential: Credential, request: Request) -> None:
        """Renews a stale secret. If that fails, it records why and raises `Refusal`."""
        try:
            await credential.renew()
        except (CrenelError, OSError) as error:
            reason = str(error).replace("\n", ". ")
            self._event(CredentialUnresolved, reason, credential, request)
            raise Refusal("credential", reason) from None

    def use(self, credential: Credential, request: Request, span_id: str) -> bytes:
        """Records that a request is about to be sent with the secret, and returns the secret."""
        self._hide(credential.secret)
        message = f"{credential.grant.name} used for {request.method} {request.destination}"
        self._event(CredentialUsed, message, credential, request, span_id=span_id)
        return credential.secret.encode()

    def stray(self, credential: Credential, request: Request, span_id: str, why: str) -> None:
        key = credential.grant.name, request.destination
        if key not in self._strays and len(self._strays) < MOST_STRAYS:
            message = f"a request to {key[1]} held the placeholder of {key[0]}, unswapped: {why}"
            self._strays[key] = self._recorder.redactor.text(message)
            self._event(StrayPlaceholder, message, credential, request, span_id=span_id, reason=why)

    def warnings(self) -> list[str]:
        messages = list(self._strays.values())
        if (more := len(messages) - SUMMARY_STRAYS) > 0:
            messages[SUMMARY_STRAYS:] = [
                f"and {counted(more, 'more placeholder')} in the wrong place"
            ]
        return messages

    def _hide(self, secret: str) -> None:
        """Masks and redacts a renewed secret. The one that it replaces stays masked too."""
        if secret not in self._secrets:
            self._secrets.add(secret)
            self._recorder.redactor.add(secret)
            self.masks.add(secret)

    def _event(
        self,
        event: type[CredentialUsed],
        text: str,
        whose: Credential,
        request: Request,
        span_id: str | None = None,
        reason: str | None = None,
    ) -> None:
        grant, host, port = whose.grant.name, request.host, request.port
        self._recorder.event(
            event(msg=text, grant=grant, host=host, port=port, span_id=span_id, reason=reason)
        )
