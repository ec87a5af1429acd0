"""Gets the decision on each known secret that one request, or one WebSocket message, carries."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...approvals.authorizer import Authorizer
from ...llm.decoder import ApiDecoder, parse
from ...llm.framing import Budget
from ...model.secret_name import SecretName
from ...policy.rules import Request
from ...record.redaction.known_secrets import KnownSecrets, SecretMatch
from ...record.redaction.secret_forms import SHORTEST_PIECE
from ...record.redaction.secret_names import secret_start
from ..body_capture import BodyCapture
from ..http.mitm_adapter import http
from ..origin import Refusal
from ..request_log import TrackedRequest
from .archives import ZLIB_WITHIN
from .model_requests import in_signed_thinking, without_colours
from .scanner import SecretScanner, names_of, overwritten
from .stand_ins import StandIns

# A header with more secrets than a user's name and password is no credential.
_IN_A_CREDENTIAL = 2
_MODELS_KEPT = 64


@dataclass
class RunSecrets:
    """Holds what all of a run's requests need in order to be searched."""

    known: KnownSecrets
    authorizer: Authorizer
    stand_ins: StandIns
    budget: Budget = field(default_factory=Budget)
    """For the messages that are gathered whole."""
    models: set[Request] = field(default_factory=set[Request])
    """Where a request has proved to be a model's, so that the next need not be parsed for that."""

    def keep_out_of_record(self, body: BodyCapture) -> None:
        """Drops a captured body that packs a secret, or breaks off within one.

        Redaction would find neither.
        """
        (scanner := SecretScanner(self.known, ZLIB_WITHIN)).feed(head := body.message().head)
        unfinished = 0 if body.whole else len(head) - self.known.unfinished_from(head)
        if scanner.packed or unfinished >= SHORTEST_PIECE:
            body.withhold()


class SecretReview:
    """Its coroutines raise `Refusal` if a secret is denied."""

    def __init__(
        self, secrets: RunSecrets, tracked: TrackedRequest, api: type[ApiDecoder] | None
    ) -> None:
        """`api` is the model API that the request's path suggests, if any."""
        self._secrets, self._tracked, self._api = secrets, tracked, api
        self._sent: set[SecretName] = set()
        self._masked: set[SecretName] = set()

    def head_has_secrets(self, request: http.Request) -> bool:
        data = request.data
        parts = [part for header in data.headers.fields for part in header]
        return any(self._find(b"\n".join([data.method, data.authority, data.path, *parts])))

    async def head(self, request: http.Request) -> None:
        """Decides on the secrets in a request's head, and masks those that are to be masked."""
        data, authorizer = request.data, self._secrets.authorizer
        hosts = [value for name, value in data.headers.fields if name.lower() == b"host"]
        header_names = [name for name, _ in data.headers.fields]
        fixed = b"\n".join([data.method, data.authority, *hosts, *header_names])
        await self._decide(names_of(self._find(fixed)), "headers", can_mask=False)
        await self._decide(names_of(in_path := self._find(data.path)), "URL")
        data.path = self.masked(data.path, in_path)
        found = [(name, value, self._find(value)) for name, value in data.headers.fields]
        credentials: list[SecretName] = []
        others: list[SecretName] = []
        for name, value, matches in found:
            names = names_of(matches)
            passes = len(names) <= _IN_A_CREDENTIAL and secret_start(name, value) is not None
            for each in names:
                is_free = passes and not authorizer.secrets.action(self._tracked.request, each)
                (credentials if is_free else others).append(each)
        await self._decide(others, "headers")
        data.headers.fields = tuple((name, self.masked(value, it)) for name, value, it in found)
        if credentials := [each for each in credentials if each not in self._masked]:
            authorizer.secrets.note(self._tracked.request, credentials, "credential", "headers")

    async def message(self, content: bytes, place: str, coding: bytes = b"") -> bytes:
        """Decides on a whole body or message. Returns what to send, which may be `content`."""
        if self._api:
            content = without_colours(content, self._secrets.known)
        (scanner := SecretScanner(self._secrets.known, coding)).feed(content)
        if scanner.matches and self._api:
            content = self._with_stand_ins(self._api, content, scanner)
        await self.found_by(scanner, place)
        return self.masked(content, scanner.matches)

    async def found_by(self, scanner: SecretScanner, place: str) -> None:
        self._masked -= scanner.packed.keys()
        await self._decide(scanner.names, place, can_mask=not scanner.packed)

    def masked(self, data: bytes, matches: Sequence[SecretMatch], offset: int = 0) -> bytes:
        return overwritten(data, (each for each in matches if each.name in self._masked), offset)

    def _find(self, data: bytes) -> list[SecretMatch]:
        return [match for match in self._secrets.known.find(data) if match.name]

    def _with_stand_ins(
        self, api: type[ApiDecoder], content: bytes, scanner: SecretScanner
    ) -> bytes:
        """Puts stand-ins into a model's request, and takes their matches from the scanner.

        Those that remain are allowed or denied by a rule, so their places no longer matter.
        """
        secrets, request = self._secrets, self._tracked.request
        names = dict.fromkeys(
            name
            for name in names_of(scanner.matches)
            if secrets.authorizer.secrets.action(request, name) in (None, "mask")
        )
        chosen = [match for match in scanner.matches if match.name in names]
        try:
            kept = in_signed_thinking(content, chosen)
            chosen = [match for match in chosen if match not in kept]
            replaced = secrets.stand_ins.replace(content, chosen)
            if not (names and (request in secrets.models or api.accepts(parse(replaced) or {}))):
                return content
        except ValueError:
            return content
        if len(secrets.models) < _MODELS_KEPT:
            secrets.models.add(request)
        secrets.authorizer.secrets.note(request, names_of(chosen), "stand_in", "body")
        secrets.authorizer.secrets.note(request, names_of(kept), "sent", "signed thinking")
        self._tracked.write_ahead()
        scanner.matches = [match for match in scanner.matches if match.name not in names]
        return replaced

    async def _decide(self, names: list[SecretName], place: str, *, can_mask: bool = True) -> None:
        if not (new := [*dict.fromkeys(n for n in names if n not in self._sent | self._masked)]):
            return
        tracked, authorizer = self._tracked, self._secrets.authorizer
        decision = authorizer.secrets.decide(tracked.request, new, place, can_mask=can_mask)
        if isinstance(decision, asyncio.Future):
            tracked.note_held()
            decision = await decision
        if not decision.passes:
            raise Refusal("secret", decision.trace.get("reason", ""), decision.trace)
        self._masked |= decision.masked
        self._sent |= {*new} - decision.masked
        tracked.exchange.trace.update(decision.trace)
        tracked.write_ahead()
