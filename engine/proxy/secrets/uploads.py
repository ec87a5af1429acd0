"""Searches a request's body for secrets, and passes on what is cleared.

A body that could not be gathered streams behind the search, so a secret in it stops a request that
is under way.
"""

from collections import deque
from collections.abc import Callable

from ..http import headers
from ..http.mitm_adapter import http
from ..upload import QUIET, Upload
from .review import RunSecrets, SecretReview
from .scanner import SecretScanner


async def reviewed_body(
    review: SecretReview, request: http.Request, upload: Upload, body: bytes, content: bytes | None
) -> bytes:
    """Returns what to send for a whole body, whose `content` is given if it had a coding to undo.

    One that has to change is sent uncompressed.
    """
    if content is None:
        reviewed = await review.message(body, "body", upload.coding)
    else:
        reviewed = await review.message(content, "body")
    if reviewed is content or reviewed is body:
        return body
    if content is not None:
        headers.remove(request, b"content-encoding")
    if headers.values(request, b"content-length"):
        request.headers["content-length"] = str(len(reviewed))
    return reviewed


async def stream_searched(
    secrets: RunSecrets, review: SecretReview, upload: Upload, send: Callable[[bytes], None]
) -> None:
    """Sends the body as it is cleared, and returns at its end."""
    scanner, unsent = SecretScanner(secrets.known, upload.coding), deque[bytes]()
    sent, is_quiet = 0, False
    while True:
        is_last, is_whole = upload.ended, upload.ended or upload.between_messages
        if data := upload.take():
            secrets.known.refresh()
            scanner.feed(data)
            unsent.append(data)
        upload.on_room()
        await review.found_by(scanner, "body")
        cleared = scanner.size if is_whole else scanner.settled(exactly=is_quiet)
        # While more is coming, a piece waits whole for the next, which spares copying it.
        while sent < cleared and (is_quiet or sent + len(unsent[0]) <= cleared):
            piece = unsent.popleft()
            if rest := piece[cleared - sent :]:
                unsent.appendleft(rest)
            send(review.masked(piece := piece[: cleared - sent], scanner.matches, sent))
            sent += len(piece)
        scanner.matches = [match for match in scanner.matches if match.end > sent]
        if is_last:
            return
        if is_whole:
            scanner, sent = SecretScanner(secrets.known, upload.coding), 0
        is_quiet = not await upload.change(QUIET if unsent and not is_quiet else None)
