"""Takes in the body of a request that is held.

A body that comes promptly and is small, or may be for a model, is gathered before anything leaves.
"""

import asyncio
import struct
from collections.abc import Callable
from contextlib import suppress

from ..llm.framing import MESSAGE_LIMIT, PIECE, Budget
from ..util.decompress import Decompressor
from .http import headers
from .http.mitm_adapter import http
from .secrets.archives import ZLIB_WITHIN
from .transport import BUDGET

GATHERED = 1 << 20
# Seconds of silence after which the client may be waiting for the server. One that has announced
# a length, or calls a model, is more likely just slow. One that does both is waited for.
QUIET, QUIET_IF_MORE_IS_DUE = 0.02, 2
_GRPC_HEADER = struct.Struct("!xI")


class Upload:
    def __init__(
        self,
        budget: Budget,
        request: http.Request,
        on_room: Callable[[], None],
        *,
        for_model: bool,
    ) -> None:
        """`on_room` is called when `congested` may have become false."""
        self._budget, self._request = budget, request
        self.on_room, self._for_model = on_room, for_model
        self.coding = b"".join(headers.values(request, b"content-encoding")).lower()
        self._grpc = _GrpcMessages() if _is_framed_as_grpc(request) else None
        if self._grpc and b"deflate" in headers.values(request, b"grpc-encoding"):
            self.coding = ZLIB_WITHIN
        self._arrived: list[bytes] = []
        self._arrived_size = self._borrowed = 0
        self._room = GATHERED
        self._changed = asyncio.Event()
        self.ended = False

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
        self.ended = True
        self._changed.set()

    def close(self) -> None:
        self._budget.left += self._borrowed

    async def gather(self, *, whole: bool = False) -> bytes | None:
        """Returns the body if all of it comes. With `whole` it waits however slowly that is."""
        request = self._request
        has_length = bool(headers.values(request, b"content-length"))
        waits = headers.values(request, b"expect") or not (self._for_model or has_length)
        whole = whole or (self._for_model and has_length)
        while not (self.ended or self.between_messages) and (
            not self.congested or ((whole or self._for_model) and self._borrow())
        ):
            patience = QUIET if waits else QUIET_IF_MORE_IS_DUE
            if not await self.change(None if whole else patience):
                break
        self._room = BUDGET
        return self.take() if self.ended else None

    @property
    def between_messages(self) -> bool:
        return bool(self._grpc and self._grpc.is_at_end)

    def decoded(self, body: bytes) -> bytes | None:
        """Undoes the content coding, if there is one and the run's budget has room."""
        content, room = bytearray(), GATHERED
        with suppress(KeyError, ValueError):
            for piece in Decompressor(self.coding).pieces(body, PIECE):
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
        self.on_room()
        return True

    def _reserve(self, size: int) -> bool:
        """Takes `GATHERED` bytes of the run's budget, for a buffer that has `size` already."""
        budget = self._budget
        if size > MESSAGE_LIMIT or budget.left < GATHERED:
            return False
        budget.left -= GATHERED
        self._borrowed += GATHERED
        return True

    def take(self) -> bytes:
        data, self._arrived, self._arrived_size = b"".join(self._arrived), [], 0
        self._changed.clear()
        return data

    async def change(self, patience: float | None) -> bool:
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
