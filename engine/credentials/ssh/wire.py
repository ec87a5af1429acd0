"""Reads and writes SSH's data types (RFC 4251), and numbers the messages of its agent protocol."""

import base64
import hashlib

FAILURE, SUCCESS = 5, 6
REQUEST_IDENTITIES, IDENTITIES_ANSWER = 11, 12
SIGN_REQUEST, SIGN_RESPONSE = 13, 14
EXTENSION = 27
# Bytes. OpenSSH's agent takes no longer message.
MESSAGE_LIMIT = 256 * 1024


class WireReader:
    """Takes one value after another from a message. Raises ValueError if it ends too soon."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        if self._at > len(self._data):
            raise ValueError("the message is cut short")
        return self._data[start : self._at]

    def byte(self) -> int:
        return self.take(1)[0]

    def uint32(self) -> int:
        return int.from_bytes(self.take(4))

    def string(self) -> bytes:
        return self.take(self.uint32())

    def end(self) -> None:
        if self._at != len(self._data):
            raise ValueError("the message goes on after its end")


def string(data: bytes) -> bytes:
    """Returns the data after its length, which is also how a message is framed."""
    return len(data).to_bytes(4) + data


def message_size(head: bytes) -> int:
    if not 0 < (size := int.from_bytes(head)) <= MESSAGE_LIMIT:
        raise ValueError("the message is empty or too long")
    return size


def key_text(blob: bytes) -> str:
    """Returns a public key as `TYPE BASE64`, the form that files hold."""
    return f"{WireReader(blob).string().decode('ascii')} {base64.b64encode(blob).decode()}"


def key_blob(text: str) -> bytes:
    """Returns the key of a line `TYPE BASE64 [COMMENT]`. Raises ValueError for any other text."""
    kind, encoded, *_ = text.split()
    if WireReader(blob := base64.b64decode(encoded, validate=True)).string() != kind.encode():
        raise ValueError("that is no public key")
    return blob


def fingerprint(blob: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")
