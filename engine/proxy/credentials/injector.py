"""Replaces a request's placeholders with secrets, and flags those sent to the wrong place."""

from mitmproxy import http

from ...credentials.grant import MARK
from ...credentials.runtime_secrets import Credential
from ...record.redaction.redactor import REDACTED
from ..dialler import Dialler
from ..origin import Origin
from ..request_log import TrackedRequest
from . import reflected_secrets
from .placeholders import basic_login, swapped
from .run_credentials import RunCredentials

_MARK = MARK.encode()
# Longer than any placeholder, so that one which straddles two chunks is seen.
OVERLAP = 96


class CredentialInjector:
    def __init__(
        self,
        run_credentials: RunCredentials,
        tracked: TrackedRequest,
        target: Origin,
        dialler: Dialler,
    ) -> None:
        self._run_credentials, self._tracked, self._target = run_credentials, tracked, target
        self._ports = {
            each: each.grant.ports_at(target.host) for each in run_credentials.credentials
        }
        self._swaps: dict[bytes, tuple[Credential, bytes]] = {}
        """By header: whose placeholder it holds, and its value."""
        self._strays: set[str] = set()
        self._tail = b""
        proxy = None if target.tls else dialler.proxy_for(target)  # It reads plain HTTP.
        knows = any(self._ports.values()) or (proxy and proxy.secrets)
        self.masks = run_credentials.masks if knows else None
        """Set for any server that may know a secret, whatever this request carries."""

    @property
    def stale(self) -> bool:
        return any(credential.stale for credential in self._used)

    def inspect_head(self, request: http.Request) -> None:
        """Finds the head's placeholders. Call it before the decision, to flag denied ones too."""
        rest = [request.data.path]
        for name, value in request.data.headers.fields:
            if not self._claim(name.lower(), value):
                rest += name, value, basic_login(value)
        self._flag(b"\n".join(rest), in_body=False)

    def inspect_body(self, data: bytes) -> None:
        self._flag(self._tail + data[:OVERLAP], in_body=True)
        self._flag(data, in_body=True)
        self._tail = (self._tail + data[-OVERLAP:])[-OVERLAP:]

    async def renew(self) -> None:
        for credential in self._used:
            await self._run_credentials.renew(credential, self._tracked.request)

    def outbound(self, request: http.Request) -> http.Request:
        """Returns the request to send to the target. Only this copy holds a secret."""
        if not self.masks:
            return request
        tracked, run_credentials = self._tracked, self._run_credentials
        request = request.copy()
        reflected_secrets.ask_for_uncompressed(request)
        if self._swaps:
            span = tracked.exchange.span.id
            used = {each: run_credentials.use(each, tracked.request, span) for each in self._used}
            tracked.exchange.trace["grant"] = ", ".join(each.grant.name for each in used)
            tracked.sent.begin(self._filled(request, dict.fromkeys(used, REDACTED.encode())))
            request.data.headers.fields = self._filled(request, used)
        return request

    @property
    def _used(self) -> list[Credential]:
        return [credential for credential, _ in self._swaps.values()]

    def _filled(
        self, request: http.Request, secrets: dict[Credential, bytes]
    ) -> tuple[tuple[bytes, bytes], ...]:
        values = {
            (name, value): swapped(value, whose.grant.placeholder.encode(), secrets[whose])
            for name, (whose, value) in self._swaps.items()
        }
        fields = request.data.headers.fields
        return tuple((name, values.get((name.lower(), value)) or value) for name, value in fields)

    def _claim(self, name: bytes, value: bytes) -> bool:
        """Notes a header for injection, and returns True, if it is a grant's own header with its
        placeholder, on the way to its host over TLS."""
        for credential, ports in self._ports.items():
            grant = credential.grant
            if (
                self._target.tls
                and self._target.port in ports
                and name == grant.header.lower().encode()
                and swapped(value, grant.placeholder.encode(), _MARK)
            ):
                self._swaps[name] = credential, value
                return True
        return False

    def _flag(self, data: bytes, *, in_body: bool) -> None:
        for credential in self._ports if _MARK in data else ():
            grant = credential.grant
            if grant.placeholder.encode() in data and (why := self._why(credential, in_body)):
                tracked = self._tracked
                self._strays.add(grant.name)
                tracked.exchange.trace["stray_placeholder"] = ", ".join(sorted(self._strays))
                self._run_credentials.stray(
                    credential, tracked.request, tracked.exchange.span.id, why
                )

    def _why(self, credential: Credential, in_body: bool) -> str | None:
        """Returns why a placeholder is out of place, if it is. In a body to its own host it is not,
        since a model is sent the output of `env`."""
        if self._target.port not in self._ports[credential]:
            return "that is not one of its hosts"
        if not self._target.tls:
            return "the request is not over TLS"
        return None if in_body else f"it counts only as its {credential.grant.header} header"
