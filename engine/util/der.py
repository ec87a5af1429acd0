"""Writes and splits DER, the encoding of certificates and keys (X.690), and its PEM text.

cryptography's own modules for this take longer to import than all else that a start needs of it.
"""

import binascii

BOOLEAN, INTEGER, BIT_STRING, OCTET_STRING, OBJECT_IDENTIFIER = 0x01, 0x02, 0x03, 0x04, 0x06
UTF8_STRING, UTC_TIME, GENERALIZED_TIME, SEQUENCE, SET = 0x0C, 0x17, 0x18, 0x30, 0x31
# A field's number is added to these: `[2]` is IMPLICIT + 2, or EXPLICIT + 2 if it wraps an element.
IMPLICIT, EXPLICIT = 0x80, 0xA0

_LONG = 0x80
_PEM_LINE_BYTES = 48


def element(tag: int, *contents: bytes) -> bytes:
    size = len(content := b"".join(contents))
    if size < _LONG:
        return bytes([tag, size]) + content
    width = (size.bit_length() + 7) // 8
    return bytes([tag, _LONG + width]) + size.to_bytes(width) + content


def sequence(*elements: bytes) -> bytes:
    return element(SEQUENCE, *elements)


def integer(value: int) -> bytes:
    """Encodes a number that is not negative."""
    return element(INTEGER, value.to_bytes(value.bit_length() // 8 + 1))


def bits(whole_bytes: bytes) -> bytes:
    return element(BIT_STRING, b"\0", whole_bytes)


def oid(dotted: str) -> bytes:
    first, second, *others = map(int, dotted.split("."))
    digits = bytearray()
    for number in (first * 40 + second, *others):
        shifts = range((number.bit_length() - 1) // 7 * 7, 0, -7)
        digits += bytes([*(number >> shift & 0x7F | 0x80 for shift in shifts), number & 0x7F])
    return element(OBJECT_IDENTIFIER, bytes(digits))


def members(outer: bytes) -> list[bytes]:
    """Returns the elements within one, each with its tag and length. Raises ValueError."""
    rest, found = outer[slice(*_bounds(outer))], list[bytes]()
    while rest:
        end = _bounds(rest)[1]
        found.append(rest[:end])
        rest = rest[end:]
    return found


def to_pem(label: str, data: bytes) -> bytes:
    starts = range(0, len(data), _PEM_LINE_BYTES)
    lines = b"".join(binascii.b2a_base64(data[at : at + _PEM_LINE_BYTES]) for at in starts)
    return f"-----BEGIN {label}-----\n{lines.decode()}-----END {label}-----\n".encode()


def from_pem(label: str, text: bytes) -> list[bytes]:
    """Returns the data of each block that has this label. Raises ValueError."""
    blocks = text.split(f"-----BEGIN {label}-----".encode())[1:]
    return [binascii.a2b_base64(block.partition(b"-")[0]) for block in blocks]


def _bounds(data: bytes) -> tuple[int, int]:
    """Returns where the content of the first element starts and ends."""
    _, size = data[:2]
    start = 2 + max(0, size - _LONG)
    end = start + (size if size < _LONG else int.from_bytes(data[2:start]))
    if end > len(data):
        raise ValueError("a DER element is cut short")
    return start, end
