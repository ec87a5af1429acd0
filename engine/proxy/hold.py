"""Holds a request back until the guards and the search for secrets have decided on it."""

from collections.abc import Callable, Sequence

from ..llm.decoder import ApiDecoder
from .guards import Check
from .http.mitm_adapter import http
from .request_log import TrackedRequest
from .secrets.review import RunSecrets, SecretReview
from .secrets.uploads import reviewed_body, stream_searched
from .upload import Upload


class Hold:
    """Its coroutines raise `Refusal` to deny the request."""

    def __init__(
        self,
        secrets: RunSecrets,
        request: http.Request,
        checks: Sequence[Check],
        review: SecretReview,
        upload: Upload | None,
    ) -> None:
        self._secrets, self._request, self._checks, self._review = secrets, request, checks, review
        self.upload = upload
        """Takes in the body, if there is one."""
        self.is_decided = False
        self._whole: bytes | None = None

    @classmethod
    def if_needed(
        cls,
        secrets: RunSecrets,
        tracked: TrackedRequest,
        request: http.Request,
        checks: Sequence[Check],
        api: type[ApiDecoder] | None,
        on_room: Callable[[], None],
    ) -> "Hold | None":
        """Returns None for a request that no guard checks and that can carry no known secret."""
        if not (checks or secrets.known):
            return None
        has_body, review = not tracked.sent.whole, SecretReview(secrets, tracked, api)
        if not (checks or has_body or review.head_has_secrets(request)):
            return None
        upload = Upload(secrets.budget, request, on_room, for_model=bool(api)) if has_body else None
        return cls(secrets, request, checks, review, upload)

    async def decide(self, *, whole: bool) -> bytes | None:
        """Waits for the decisions, which may change the head. Returns the body that will be sent,
        if all of it is at hand. With `whole` it waits for the body however slowly that comes."""
        self.is_decided = True
        upload = self.upload
        body = await upload.gather(whole=whole) if upload else b""
        if upload:
            self._secrets.known.refresh()  # A question must show no secret that is new.
        review = self._review if self._secrets.known else None
        content = upload.decoded(body) if upload and body else body
        for check in self._checks:
            await check.decide(body if upload and upload.coding in (b"", b"identity") else content)
        self._whole = body
        if upload and review and body is not None:
            self._whole = await reviewed_body(review, self._request, upload, body, content)
            for check in self._checks if self._whole is not body else ():
                check.rewritten(self._whole)
        if review and review.head_has_secrets(self._request):
            await review.head(self._request)
        return self._whole

    async def stream(self, send: Callable[[bytes], None]) -> None:
        """Sends the body as it is cleared, and returns at its end."""
        upload = self.upload
        assert upload
        if self._whole is not None:
            send(self._whole)
            self._whole = b""
        else:
            await stream_searched(self._secrets, self._review, upload, send)
