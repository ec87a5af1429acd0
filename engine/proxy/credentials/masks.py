"""Overwrites secrets with as many asterisks, so that lengths and framing stay right."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...record.redaction.secret_forms import forms_of, unfinished_from

# Frames that may wait behind a held end. Even one for each byte of a secret is fewer.
MOST_WAITING = 65536

_COMPRESSED = "it compressed a message, which could hide a secret"


class Masks:
    """Finds secrets in every form that the redactor knows: as is, escaped, or within base64."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.forms = {form for secret in secrets for form in forms_of(secret)}

    def add(self, secret: str) -> None:
        self.forms |= forms_of(secret)

    def add_hex_dump(self, secret: str) -> None:
        """Also finds the secret as S3 dumps a request whose signature it refuses: `47 45 54`."""
        self.forms.add(secret.encode().hex(" ").encode())

    def apply(self, data: bytes) -> bytes:
        """Returns `data` masked, or the same object if it holds no secret. It makes a pass for each
        form, which on packed or base64 data is several times faster than one Aho-Corasick pass."""
        if not (found := [form for form in self.forms if form in data]):
            return data
        masked = bytearray(data)
        for form in found:
            at = data.find(form)
            while at >= 0:
                masked[at : at + len(form)] = b"*" * len(form)
                at = data.find(form, at + 1)
        return bytes(masked)


class Masker:
    """Masks bytes that come in any chunks. It holds back only an end that could begin a secret."""

    def __init__(self, masks: Masks) -> None:
        self._masks = masks
        self._held = b""
        self._held_masked = b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        masked = self._masks.apply(data)
        if self._held_masked != self._held:  # A secret that was passed reached into the held end.
            pairs = zip(self._held_masked, masked, strict=False)
            start = bytes(old if old == ord("*") else new for old, new in pairs)
            masked = start + masked[len(start) :]
        settled = unfinished_from(self._masks.forms, data)
        self._held, self._held_masked = data[settled:], masked[settled:]
        return masked[:settled]

    def end(self) -> bytes:
        rest, self._held, self._held_masked = self._held_masked, b"", b""
        return rest


class FrameHeader(NamedTuple):
    size: int
    payload: int
    """The bytes that follow. A control frame's count towards `size`."""
    ends_message: bool


type HeaderReader = Callable[[memoryview], FrameHeader | None]
"""Parses a header, or returns None until it is whole. Raises `ValueError` for opaque frames."""


def websocket_header(data: memoryview) -> FrameHeader | None:
    """Parses the header of a WebSocket frame (RFC 6455, section 5.2).

    wsproto yields payloads only, and a masked frame must go on with the header that it came with.
    """
    if len(data) < 2:
        return None
    if data[0] & 0x70 or data[1] & 0x80:
        raise ValueError(_COMPRESSED if data[0] & 0x70 else "it sent a frame with a masking key")
    if data[0] & 0x08:
        if data[1] > 125:
            raise ValueError("it sent an overlong control frame")
        return FrameHeader(2 + data[1], 0, False) if len(data) >= 2 + data[1] else None
    size = {126: 4, 127: 10}.get(data[1], 2)
    if len(data) < size:
        return None
    return FrameHeader(size, int.from_bytes(data[2:size]) if size > 2 else data[1], data[0] >= 0x80)


def grpc_header(data: memoryview) -> FrameHeader | None:
    if len(data) < 5:
        return None
    if data[0] & 1:
        raise ValueError(_COMPRESSED)
    return FrameHeader(5, int.from_bytes(data[1:5]), True)


class FrameMasker:
    """Masks each WebSocket or gRPC message as a whole, across its frames, and leaves the frames as
    they were. A message's end is never held back: a reply may be due."""

    def __init__(self, masks: Masks, read_header: HeaderReader) -> None:
        self._masks = masks
        self._payloads = Masker(masks)
        self._read_header = read_header
        self._unread = b""
        self._left = 0
        self._ends_message = False
        self._waiting: deque[tuple[bytes, int]] = deque()
        """Each frame's header until it is sent, and how much of its payload is still owed."""

    def feed(self, data: bytes) -> bytes:
        view, output = memoryview(self._unread + data), list[bytes]()
        while view:
            if not self._left:
                if not (header := self._read_header(view)):
                    break
                self._begin(header, bytes(view[: header.size]))
                view = view[header.size :]
            part, view = bytes(view[: self._left]), view[self._left :]
            self._left -= len(part)
            masked = self._payloads.feed(part)
            if self._ends_message and not self._left:
                masked += self._payloads.end()
            self._frame(masked, output)
        self._unread = bytes(view)
        return b"".join(output)

    def end(self) -> bytes:
        """Returns what was held back. A frame header that was cut short is dropped."""
        output: list[bytes] = []
        self._frame(self._payloads.end(), output)
        return b"".join(output)

    def _begin(self, header: FrameHeader, raw: bytes) -> None:
        if len(self._waiting) >= MOST_WAITING:
            raise ValueError("it sent too many empty frames within one message")
        self._left, self._ends_message = header.payload, header.ends_message
        self._waiting.append((raw[:2] + self._masks.apply(raw[2:]), header.payload))

    def _frame(self, masked: bytes, output: list[bytes]) -> None:
        while self._waiting:
            header, owed = self._waiting.popleft()
            output += header, masked[:owed]
            if owed > len(masked):
                self._waiting.appendleft((b"", owed - len(masked)))
                return
            masked = masked[owed:]
