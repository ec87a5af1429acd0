"""Replaces a request's placeholders with secrets, and flags those sent to the wrong place."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from ...credentials.grant import MARK
from ...credentials.runtime_secrets import Credential
from ...model.secret_name import FROM_GRANT, SecretName
from ...record.events import CredentialUnresolved, CredentialUsed, StrayPlaceholder
from ...record.redaction.redactor import REDACTED
from ...record.writer import Recorder
from ...util.errors import CrenelError
from ...util.text import counted
from ..dialler import Dialler
from ..http.headers import copy_of
from ..http.mitm_adapter import http
from ..origin import Origin, Refusal
from ..request_log import TrackedRequest
from . import reflected_secrets
from .masks import Masks

if TYPE_CHECKING:
    from .aws_signing import AwsSigning

# A placeholder that is not swapped has one event for each destination, up to this many.
# Requests are all marked.
MOST_STRAYS = 1000
# More would crowd the summary.
SUMMARY_STRAYS = 5
HOSTS_KEPT = 256

_MARK = MARK.encode()
# Longer than any placeholder, so that one which straddles two chunks is seen.
OVERLAP = 96

_SCHEME = re.compile(rb"(?:[A-Za-z][\w-]* +)?")


class GrantsAt(NamedTuple):
    """Says what a run's grants mean for one destination."""

    at_port: list[Credential]
    """Those that name its host and port."""
    by_header: dict[bytes, list[Credential]]
    in_query: list[Credential]
    """Those that may be sent there: by their header's lower-case name, and with a parameter."""
    may_know_secret: bool
    """Whether its host is sent a secret, at any port."""


class RunCredentials:
    """Holds a run's secrets for the proxy. It exists only if there are any."""

    def __init__(
        self, credentials: Sequence[Credential], others: Sequence[str], recorder: Recorder
    ) -> None:
        """Masks and redacts all the secrets. Those in `others` are never injected."""
        self.credentials = credentials
        self.recorder = recorder
        self.masks = Masks(())
        self.strays: dict[tuple[str, str], str] = {}
        """A message for each grant and destination that a placeholder went to by mistake."""
        self.grants_at = lru_cache(HOSTS_KEPT)(self._grants_at)
        self._secrets: set[str] = set()
        for secret in others:
            self.hide(secret)
        for credential in credentials:
            credential.on_renewed = partial(self._hide_all, credential)
            self._hide_all(credential)
            if credential.grant.signs:  # Now, since it would hold up every request in flight.
                import_module(".aws_signing", __package__)

    def _grants_at(self, target: Origin) -> GrantsAt:
        ports = {each: each.grant.ports_at(target.host) for each in self.credentials}
        at_port = [each for each in ports if target.port in ports[each]]
        usable = at_port if target.tls else []
        by_header: dict[bytes, list[Credential]] = {}
        for each in usable:
            by_header.setdefault(each.grant.header.lower().encode(), []).append(each)
        may_know = any(ports[each] and not each.grant.signs for each in ports)
        return GrantsAt(at_port, by_header, [it for it in usable if it.grant.query], may_know)

    def _hide_all(self, credential: Credential) -> None:
        for secret in credential.secrets:
            self.hide(secret, credential.grant.name)
        if credential.grant.query:  # A server that links back to the URL escapes it once more.
            self.hide(quote(credential.secret, ""), credential.grant.name)
        if token := credential.held.session_token:
            self.masks.add_hex_dump(token)

    async def close(self) -> None:
        for credential in self.credentials:
            await credential.close()

    def hide(self, secret: str, grant: str = "") -> None:
        """Masks and redacts a secret from now on. One that it replaces stays masked too."""
        if secret not in self._secrets:
            self._secrets.add(secret)
            self.recorder.redactor.known.add(
                secret, SecretName(grant, FROM_GRANT) if grant else None
            )
            self.masks.add(secret)

    def injector(
        self, tracked: TrackedRequest, target: Origin, dialler: Dialler
    ) -> "CredentialInjector":
        return CredentialInjector(self, tracked, target, dialler)

    def is_granted(self, target: Origin) -> bool:
        return bool(self.grants_at(target).at_port)

    def warnings(self) -> list[str]:
        messages = list(self.strays.values())
        if (more := len(messages) - SUMMARY_STRAYS) > 0:
            messages[SUMMARY_STRAYS:] = [
                f"and {counted(more, 'more placeholder')} in the wrong place"
            ]
        return messages


class CredentialInjector:
    def __init__(
        self,
        run_credentials: RunCredentials,
        tracked: TrackedRequest,
        target: Origin,
        dialler: Dialler,
    ) -> None:
        self._run_credentials, self._tracked, self._target = run_credentials, tracked, target
        self._grants = run_credentials.grants_at(target)
        self._used: list[Credential] = []
        self._swaps: dict[tuple[bytes, bytes], Credential] = {}
        """For a header's name and value, whose placeholder it holds."""
        self._in_query: list[Credential] = []
        self._signing: tuple[Credential, AwsSigning] | None = None
        self._sent: dict[Credential, str] = {}
        self._strays: set[str] = set()
        self._tail = b""
        proxy = None if target.tls else dialler.proxy_for(target)  # It reads plain HTTP.
        is_masked = self._grants.may_know_secret or (proxy and proxy.secrets)
        self.masks = run_credentials.masks if is_masked else None
        """Set for any server that may know a secret, whatever this request carries."""

    @property
    def stale(self) -> bool:
        return any(credential.stale for credential in self._used)

    @property
    def needs_body(self) -> bool:
        """Says whether `outbound` must be given the whole body."""
        return bool(self._signing and self._signing[1].needs_body)

    @property
    def may_resend(self) -> bool:
        """Says whether a 401 could be mended by another secret."""
        return any(credential.held.from_command for credential in self._used)

    def rejected(self) -> bool:
        """Notes a 401. Returns whether the request is worth sending again."""
        renewable = [each for each, secret in self._sent.items() if each.reject(secret)]
        return bool(renewable)

    def masks_for(self, response: http.Response) -> Masks | None:
        """Returns `masks`, unless they would decode what S3 stores in compressed form.

        In that case it masks the response's head itself.
        """
        if self.masks and self._signing and self._signing[1].is_stored_encoded(response):
            reflected_secrets.mask_head(self.masks, response)
            return None
        return self.masks

    def inspect_head(self, request: http.Request) -> None:
        """Finds the head's placeholders. Call it before the decision, to flag denied ones too."""
        rest = [self._claim_query(request.data.path)]
        by_header = self._grants.by_header
        for field in request.data.headers.fields:
            candidates = by_header.get(field[0].lower())
            if not (candidates and self._claim(request, field, candidates)):
                rest += field
        signer = [self._signing[0]] if self._signing else []
        self._used = [*dict.fromkeys([*self._swaps.values(), *self._in_query, *signer])]
        text = b"\n".join(rest)
        if b"basic " in text.lower():
            text = b"\n".join([text, *map(_basic_login, rest)])
        self._flag(text, in_body=False)

    def inspect_body(self, data: bytes) -> None:
        self._flag(self._tail + data[:OVERLAP], in_body=True)
        self._flag(data, in_body=True)
        self._tail = (self._tail + data[-OVERLAP:])[-OVERLAP:]

    async def renew(self) -> None:
        """Renews any stale secret. If that fails, it records why and raises `Refusal`."""
        for credential in self._used:
            try:
                await credential.renew()
            except (CrenelError, OSError) as error:
                reason = str(error).replace("\n", ". ")
                self._record(CredentialUnresolved, reason, credential)
                raise Refusal("credential", reason) from None

    def outbound(self, request: http.Request, body: bytes | None) -> http.Request:
        """Returns the request to send to the target. Only this copy holds a secret.

        `body` is the body as it will be sent, if all of it is here. The copy may be signed, so
        nothing may change it afterwards. Raises `Refusal` if it cannot be.
        """
        if not self.masks:
            return request
        tracked = self._tracked
        request = copy_of(request)
        reflected_secrets.ask_for_uncompressed(request)
        if self._signing:
            self._signing[1].check(request, body)
        if used := {each: self._use(each) for each in self._used}:
            tracked.exchange.trace["grant"] = ", ".join(each.grant.name for each in used)
            tracked.sent.begin(self._filled(request, dict.fromkeys(used, REDACTED.encode())))
            request.data.headers.fields = self._filled(request, used)
        for each in self._in_query:
            request.data.path = _with_parameter(request.data.path, each, quote(each.secret, ""))
        if self._signing:
            self._signing[1].sign(request, body, self._signing[0].held)
        return request

    def _use(self, credential: Credential) -> bytes:
        """Records that the request is about to be sent with the secret, and returns the secret."""
        request = self._tracked.request
        self._sent[credential] = credential.secret
        message = f"{credential.grant.name} used for {request.method} {request.destination}"
        self._record(CredentialUsed, message, credential)
        return credential.secret.encode()

    def _filled(
        self, request: http.Request, secrets: dict[Credential, bytes]
    ) -> tuple[tuple[bytes, bytes], ...]:
        filled = {
            (name, value): (
                name,
                swapped(value, it.grant.placeholder.encode(), secrets[it]) or value,
            )
            for (name, value), it in self._swaps.items()
        }
        fields = request.data.headers.fields
        return tuple(map(filled.get, fields, fields))

    def _claim(
        self, request: http.Request, field: tuple[bytes, bytes], candidates: list[Credential]
    ) -> bool:
        """Notes a header for injection, and returns True, if it holds the placeholder of one of
        the grants whose own header it is."""
        value = field[1]
        for credential in candidates:
            placeholder = credential.grant.placeholder.encode()
            if not credential.grant.signs and swapped(value, placeholder, _MARK):
                self._swaps[field] = credential
                return True
            if credential.grant.signs and placeholder in value:
                from .aws_signing import AwsSigning

                self._signing = credential, AwsSigning(request, value)
                self.masks = self._run_credentials.masks
                return True
        return False

    def _claim_query(self, path: bytes) -> bytes:
        """Does as `_claim` for the grants' own parameters. Returns the path less their values."""
        for credential in self._grants.in_query:
            if (rest := _with_parameter(path, credential, "")) != path:
                self._in_query.append(credential)
                path = rest
        return path

    def _flag(self, data: bytes, *, in_body: bool) -> None:
        for credential in self._run_credentials.credentials if _MARK in data else ():
            grant = credential.grant
            if grant.placeholder.encode() in data and (why := self._why(credential, in_body)):
                self._stray(credential, why)

    def _stray(self, credential: Credential, why: str) -> None:
        name, destination = credential.grant.name, self._tracked.request.destination
        self._strays.add(name)
        self._tracked.exchange.trace["stray_placeholder"] = ", ".join(sorted(self._strays))
        known = self._run_credentials.strays
        if (name, destination) not in known and len(known) < MOST_STRAYS:
            message = f"{destination} was sent the placeholder of {name}, not its secret: {why}"
            known[name, destination] = self._run_credentials.recorder.redactor.text(message)
            self._record(StrayPlaceholder, message, credential, why)

    def _why(self, credential: Credential, in_body: bool) -> str | None:
        """Returns why a placeholder is out of place, if it is. In a body to its own host it is not,
        since a model is sent the output of `env`."""
        if credential not in self._grants.at_port:
            return "that is not one of its hosts"
        if not self._target.tls:
            return "the request is not over TLS"
        if in_body:
            return None
        if (grant := credential.grant).signs:
            return "only a signature in the Authorization header is made anew, no presigned URL"
        parameter = f" or its {grant.query} parameter" if grant.query else ""
        return f"it counts only as its {grant.header} header{parameter}"

    def _record(
        self, event: type[CredentialUsed], text: str, whose: Credential, reason: str | None = None
    ) -> None:
        grant, host, port = whose.grant.name, self._target.host, self._target.port
        span_id = None if event is CredentialUnresolved else self._tracked.exchange.span.id
        self._run_credentials.recorder.event(
            event(msg=text, grant=grant, host=host, port=port, span_id=span_id, reason=reason)
        )


def swapped(value: bytes, placeholder: bytes, secret: bytes) -> bytes | None:
    """Returns `value` with the secret put in, or None unless the placeholder is the whole value,
    all that follows a scheme such as `Bearer`, or the user or password of `Basic`."""
    if value.endswith(placeholder) and _SCHEME.fullmatch(scheme := value[: -len(placeholder)]):
        return scheme + secret
    login = _basic_login(value).split(b":", 1)
    if len(login) == 2 and placeholder in login:
        login[login.index(placeholder)] = secret
        return b"Basic " + base64.b64encode(b":".join(login))
    return None


def _with_parameter(path: bytes, whose: Credential, value: str) -> bytes:
    """Returns the path with `value` where the grant's parameter holds the placeholder alone."""
    start, mark, query = path.partition(b"?")
    old, new = (f"{whose.grant.query}={it}".encode() for it in (whose.grant.placeholder, value))
    return start + mark + b"&".join(new if each == old else each for each in query.split(b"&"))


def _basic_login(value: bytes) -> bytes:
    """Decodes a `Basic` value (RFC 7617) to `user:password`. Any other value gives empty bytes."""
    if value[:6].lower() == b"basic ":
        with suppress(ValueError):
            return base64.b64decode(value[6:].strip(), validate=True)
    return b""
