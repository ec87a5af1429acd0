"""Holds a request's body back until it has been searched, and passes on what is cleared.

A body that comes promptly and is small, or may be for a model, is gathered before anything leaves.
Any other streams behind the search, so a secret in it stops a request that is under way.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from mitmproxy import http

from ...llm.framing import MESSAGE_LIMIT, PIECE
from ...util.decompress import Decompressor
from ..http import headers
from ..transport import BUDGET
from .archives import ZLIB_WITHIN
from .review import RunSecrets, SecretReview
from .scanner import SecretScanner

GATHERED = 1 << 20
# Seconds of silence after which the client may be waiting for the server. One that has announced
# a length, or calls a model, is more likely just slow. One that does both is waited for.
QUIET, QUIET_IF_MORE_IS_DUE = 0.02, 2
_GRPC_HEADER = struct.Struct("!xI")


class Upload:
    def __init__(
        self,
        secrets: RunSecrets,
        review: SecretReview,
        request: http.Request,
        on_room: Callable[[], None],
        *,
        for_model: bool,
    ) -> None:
        """`on_room` is called when `congested` may have become false."""
        self._secrets, self._review, self._request = secrets, review, request
        self._on_room, self._for_model = on_room, for_model
        self._coding = b"".join(headers.values(request, b"content-encoding")).lower()
        self._grpc = _GrpcMessages() if _is_framed_as_grpc(request) else None
        if self._grpc and b"deflate" in headers.values(request, b"grpc-encoding"):
            self._coding = ZLIB_WITHIN
        self._arrived: list[bytes] = []
        self._arrived_size = self._borrowed = 0
        self._room = GATHERED
        self._changed = asyncio.Event()
        self._ended = False
        self._whole: bytes | None = None

    @property
    def congested(self) -> bool:
        return self._arrived_size >= self._room

    def data(self, data: bytes) -> None:
        self._arrived.append(data)
        self._arrived_size += len(data)
        if self._grpc:
            self._grpc.feed(data)
        self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    def close(self) -> None:
        self._secrets.budget.left += self._borrowed

    async def gather(self, *, whole: bool = False) -> bytes | None:
        """Waits for the body, and if all of it comes, for the decisions. It may change the head.

        Returns what will be sent, if all came. With `whole` it waits however slowly that is.
        """
        request = self._request
        has_length = bool(headers.values(request, b"content-length"))
        waits = headers.values(request, b"expect") or not (self._for_model or has_length)
        whole = whole or (self._for_model and has_length)
        while not (self._ended or self._between_messages) and (
            not self.congested or ((whole or self._for_model) and self._borrow())
        ):
            patience = QUIET if waits else QUIET_IF_MORE_IS_DUE
            if not await self._change(None if whole else patience):
                break
        await self._secrets.catch_up()
        self._room = BUDGET
        if self._ended:
            self._whole = await self._reviewed(self._take())
        return self._whole

    async def stream(self, send: Callable[[bytes], None]) -> None:
        """Sends the body as it is cleared, and returns at its end."""
        if self._whole is not None:
            send(self._whole)
            self._whole = b""
            return
        scanner, unsent = SecretScanner(self._secrets.known, self._coding), deque[bytes]()
        sent, is_quiet = 0, False
        while True:
            is_last, is_whole = self._ended, self._ended or self._between_messages
            if data := self._take():
                scanner.feed(data)
                unsent.append(data)
            self._on_room()
            await self._review.found_by(scanner, "body")
            cleared = scanner.size if is_whole else scanner.settled(exactly=is_quiet)
            # While more is coming, a piece waits whole for the next, which spares copying it.
            while sent < cleared and (is_quiet or sent + len(unsent[0]) <= cleared):
                piece = unsent.popleft()
                if rest := piece[cleared - sent :]:
                    unsent.appendleft(rest)
                send(self._review.masked(piece := piece[: cleared - sent], scanner.matches, sent))
                sent += len(piece)
            scanner.matches = [match for match in scanner.matches if match.end > sent]
            if is_last:
                return
            if is_whole:
                scanner, sent = SecretScanner(self._secrets.known, self._coding), 0
            is_quiet = not await self._change(QUIET if unsent and not is_quiet else None)

    @property
    def _between_messages(self) -> bool:
        return bool(self._grpc and self._grpc.is_at_end)

    async def _reviewed(self, body: bytes) -> bytes:
        """Returns what to send for a whole body. One that has to change is sent uncompressed."""
        content = self._decoded(body)
        if content is None:
            reviewed = await self._review.message(body, "body", self._coding)
        else:
            reviewed = await self._review.message(content, "body")
        if reviewed is content or reviewed is body:
            return body
        if content is not None:
            headers.remove(self._request, b"content-encoding")
        if headers.values(self._request, b"content-length"):
            self._request.headers["content-length"] = str(len(reviewed))
        return reviewed

    def _decoded(self, body: bytes) -> bytes | None:
        """Undoes the content coding, if there is one and the run's budget has room."""
        content, room = bytearray(), GATHERED
        with suppress(KeyError, ValueError):
            for piece in Decompressor(self._coding).pieces(body, PIECE):
                content += piece
                while len(content) > room:
                    if not self._reserve(room):
                        return None
                    room += GATHERED
            return bytes(content)
        return None

    def _borrow(self) -> bool:
        """Makes room for more of the body, if the run's budget allows."""
        if not self._reserve(self._room):
            return False
        self._room += GATHERED
        self._on_room()
        return True

    def _reserve(self, size: int) -> bool:
        """Takes `GATHERED` bytes of the run's budget, for a buffer that has `size` already."""
        budget = self._secrets.budget
        if size > MESSAGE_LIMIT or budget.left < GATHERED:
            return False
        budget.left -= GATHERED
        self._borrowed += GATHERED
        return True

    def _take(self) -> bytes:
        data, self._arrived, self._arrived_size = b"".join(self._arrived), [], 0
        self._changed.clear()
        return data

    async def _change(self, patience: float | None) -> bool:
        """Waits for more of the body, or its end. Returns whether that came in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._changed.wait()
        changed = self._changed.is_set()
        self._changed.clear()
        return changed


def _is_framed_as_grpc(request: http.Request) -> bool:
    """Says whether a request is gRPC, or a stream of the Connect protocol."""
    kind = b"".join(headers.values(request, b"content-type"))
    return headers.is_grpc(request) or kind.startswith(b"application/connect+")


class _GrpcMessages:
    """Follows where gRPC's messages end. A reply may be due there, so nothing is held back."""

    def __init__(self) -> None:
        self.is_at_end = False
        self._header, self._left = b"", 0

    def feed(self, data: bytes) -> None:
        at = 0
        while (at := at + self._left) < len(data):
            missing = _GRPC_HEADER.size - len(self._header)
            self._header += data[at : at + missing]
            at, self._left = min(at + missing, len(data)), 0
            if len(self._header) == _GRPC_HEADER.size:
                (self._left,), self._header = _GRPC_HEADER.unpack(self._header), b""
        self._left = at - len(data)
        self.is_at_end = not (self._left or self._header)
