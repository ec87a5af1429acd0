"""Puts granted secrets into one request, and takes secrets and stand-ins out of its response."""

from .context import ProxyContext
from .credentials import reflected_secrets
from .credentials.masks import Masks
from .http.headers import copy_of
from .http.mitm_adapter import http
from .origin import Origin
from .request_log import TrackedRequest
from .rewriter import Rewriter, chained
from .secrets.replies import BodyRestorer


class Substitution:
    def __init__(
        self, proxy: ProxyContext, tracked: TrackedRequest, target: Origin, *, for_model: bool
    ) -> None:
        self._secrets, self._tracked, self._for_model = proxy.secrets, tracked, for_model
        self._has_body = not tracked.sent.whole
        self.injector = proxy.run_credentials and proxy.run_credentials.injector(
            tracked, target, proxy.dialler
        )
        self.body = None if self._has_body else b""
        """The whole body as it is sent, while that is at hand."""
        self._masks: Masks | None = None
        self._resent = False

    def outbound(self, request: http.Request) -> http.Request:
        """Returns the head to send, and leaves `request` as the client sent it."""
        if self._restores:
            reflected_secrets.ask_for_uncompressed(request := copy_of(request))
        if self.injector:
            request = self.injector.outbound(request, self.body)
            self._tracked.write_ahead()  # The use of a secret is an event of its own.
        if self._has_body and not (self.injector and self.injector.may_resend):
            self.body = None
        return request

    def body_to_resend(self) -> bytes | None:
        """Notes a 401. Returns the body, once, if a renewed secret is worth another try."""
        if not (self.injector and self.injector.rejected()) or self._resent:
            return None
        self._resent = True
        return self.body

    def masker(
        self, request: http.Request, response: http.Response, sink: reflected_secrets.ResponseSink
    ) -> reflected_secrets.ResponseMasker | None:
        """Masks a response's head, and returns what masks its body. Raises `ValueError`."""
        self._masks = self.injector and self.injector.masks_for(response)
        if not (self._masks or self._restores):
            return None
        restorer = BodyRestorer(self._secrets.stand_ins) if self._restores else None
        masks = self._masks or Masks(())
        return reflected_secrets.mask_response(masks, request, response, sink, restorer)

    def after_upgrade(self) -> Rewriter | None:
        """Returns what the server's bytes pass through once the protocol has been switched."""
        from .secrets.websockets import MessageRestorer

        protocol = self._tracked.exchange.protocol
        restores = self._for_model and protocol == "WebSocket"
        restorer = MessageRestorer(self._secrets) if restores else None
        masker = self._masks and reflected_secrets.masker_after_upgrade(self._masks, protocol)
        return chained(masker, restorer) if masker else restorer

    @property
    def _restores(self) -> bool:
        """Whether the response may be a model's, with stand-ins in it."""
        return bool(self._for_model and self._has_body and self._secrets.stand_ins.in_text)
