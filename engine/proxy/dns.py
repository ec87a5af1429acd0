"""Answers the sandbox's DNS queries. Each name gets its own address, and none is forwarded."""

import struct
from ipaddress import IPv4Address, IPv4Network

from ..policy.hosts import is_localhost, normalise
from ..util.errors import CrenelError

# Reserved for benchmarks (RFC 2544), so no real service has such an address.
SYNTHETIC = IPv4Network("198.18.0.0/15")
# The first addresses are the sandbox's own.
RESERVED = 256
# An address lasts for the whole run, so clients may keep it for long.
TTL_SECONDS = 3600

# RFC 1035, section 4.1.
_HEADER = struct.Struct("!2sHHHHH")
_ANSWER = struct.Struct("!HHHIH4s")
_IS_RESPONSE, _OPCODE, _WANTS_RECURSION, _ANSWERED = 0x8000, 0x7800, 0x0100, 0x8480
_FORMAT_ERROR, _SERVER_FAILURE, _NO_SUCH_NAME = 1, 2, 3
_A_IN = b"\0\1\0\1"
_POINTER_TO_QUESTION = 0xC000 | _HEADER.size
_LONGEST_LABEL = 63


class FakeIpResolver:
    """Gives each name an address of `SYNTHETIC` until they run out, and maps addresses back."""

    def __init__(self) -> None:
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[str, str] = {}

    def name_of(self, address: str) -> str:
        return self._names.get(address, address)

    def answer(self, query: bytes) -> bytes | None:
        """Returns the reply to a datagram, or None if it is not a query."""
        if len(query) < _HEADER.size:
            return None
        ident, flags, questions, *_ = _HEADER.unpack_from(query)
        if flags & _IS_RESPONSE:
            return None
        name, question = _question(query[_HEADER.size :])
        if flags & _OPCODE or questions != 1 or not question:
            code, question, record = _FORMAT_ERROR, b"", b""
        else:
            code, record = self._look_up(name, question.endswith(_A_IN))
        flags = _ANSWERED | flags & _WANTS_RECURSION | code
        return _HEADER.pack(ident, flags, bool(question), bool(record), 0, 0) + question + record

    def _look_up(self, name: bytes, wants_address: bool) -> tuple[int, bytes]:
        try:
            host = normalise(name.decode())
        except (CrenelError, UnicodeDecodeError):
            return _NO_SUCH_NAME, b""
        if not wants_address:
            return 0, b""
        if (address := self._address_of(host)) is None:
            return _SERVER_FAILURE, b""
        return 0, _ANSWER.pack(_POINTER_TO_QUESTION, 1, 1, TTL_SECONDS, 4, address.packed)

    def _address_of(self, host: str) -> IPv4Address | None:
        if is_localhost(host):
            return IPv4Address("127.0.0.1")
        index = RESERVED + len(self._addresses)
        if host not in self._addresses and index < SYNTHETIC.num_addresses - 1:
            self._addresses[host] = SYNTHETIC[index]
            self._names[str(SYNTHETIC[index])] = host
        return self._addresses.get(host)


def _question(data: bytes) -> tuple[bytes, bytes]:
    """Returns the name asked for and the question's bytes. Both are empty if it is malformed."""
    labels: list[bytes] = []
    at = 0
    while at < len(data) and 0 < data[at] <= _LONGEST_LABEL:
        labels.append(data[at + 1 : at + 1 + data[at]])
        at += 1 + data[at]
    end = at + 1 + len(_A_IN)
    if end > len(data) or data[at]:
        return b"", b""
    return b".".join(labels), data[:end]
