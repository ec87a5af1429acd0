"""Answers the sandbox's DNS queries for addresses. Each name gets its own, with no look-up."""

import struct
from collections.abc import Callable, Container, Iterable
from ipaddress import IPv4Address
from typing import NamedTuple

from ..config.settings import NetworkSettings
from ..guest.network import zone_addresses
from ..policy.addresses import SYNTHETIC
from ..policy.hosts import is_address, is_localhost, normalise
from ..util.errors import CrenelError
from .loopback import names_on_host

# The first addresses are the sandbox's own, and the zones'.
RESERVED = 256
# An address lasts for the whole run, so clients may keep it for long.
TTL_SECONDS = 3600

# RFC 1035, section 4.1.
_HEADER = struct.Struct("!2sHHHHH")
_ANSWER = struct.Struct("!HHHIH4s")
_IS_RESPONSE, _OPCODE, _WANTS_RECURSION, _ANSWERED = 0x8000, 0x7800, 0x0100, 0x8480
_FORMAT_ERROR, SERVER_FAILURE, _NO_SUCH_NAME, REFUSED = 1, 2, 3, 5
_A_IN = b"\0\1\0\1"
_POINTER_TO_QUESTION = 0xC000 | _HEADER.size
_LONGEST_LABEL = 63

# The types that only a real server can answer. None holds an address, as HTTPS records may.
_TYPES = {2: "NS", 5: "CNAME", 6: "SOA", 15: "MX", 16: "TXT", 33: "SRV", 35: "NAPTR", 257: "CAA"}
_FORWARDED_TYPES = {struct.pack("!HH", number, 1): name for number, name in _TYPES.items()}
# apt and gRPC ask for these before each connection, and do without. An answer would send them to
# another host than the one in their requests, which the proxy refuses.
_OPTIONAL_PREFIXES = ("_http._tcp.", "_https._tcp.", "_grpclb._tcp.", "_grpc_config.")


class RecordQuery(NamedTuple):
    name: str
    record_type: str


type Send = Callable[[bytes], None]
type Forward = Callable[[bytes, RecordQuery, Send], bool]
"""Takes a query that only a real server can answer, or returns False if it will not."""


def record_query(query: bytes) -> RecordQuery | None:
    """Returns what a datagram asks, if only a real server can answer it."""
    name, question = _question(query[_HEADER.size :])
    if not (record_type := _FORWARDED_TYPES.get(question[-len(_A_IN) :])):
        return None
    _, flags, questions, *_ = _HEADER.unpack_from(query)
    if flags & (_IS_RESPONSE | _OPCODE) or questions != 1 or not (host := _host(name)):
        return None
    is_local = is_localhost(host) or is_address(host) or host.startswith(_OPTIONAL_PREFIXES)
    return None if is_local else RecordQuery(host, record_type)


def reply_to(query: bytes, code: int, record: bytes = b"") -> bytes:
    """Returns a reply that repeats the query's question, if it has one."""
    ident, flags, *_ = _HEADER.unpack_from(query)
    _, question = _question(query[_HEADER.size :])
    flags = _ANSWERED | flags & _WANTS_RECURSION | code
    return _HEADER.pack(ident, flags, bool(question), bool(record), 0, 0) + question + record


class FakeIpResolver:
    """Gives each name an address of `SYNTHETIC` until they run out, and maps addresses back."""

    def __init__(self, loopback_names: Container[str] = (), zones: Iterable[str] = ()) -> None:
        self.loopback_names = loopback_names
        self._addresses = {name: IPv4Address(at) for name, at in zone_addresses(zones).items()}
        self._names = {str(at): name for name, at in self._addresses.items()}

    @classmethod
    def for_sandbox(cls, settings: NetworkSettings) -> "FakeIpResolver":
        own_zone = {settings.zone} if settings.zone else set[str]()
        taken = {*settings.add_hosts, *settings.policy.zones, *own_zone}
        return cls(names_on_host(taken) | own_zone, settings.policy.zones)

    def name_of(self, address: str) -> str:
        return self._names.get(address, address)

    def resolve(self, query: bytes, send: Send, forward: Forward) -> bool:
        """Answers one DNS message through `send`, now or later. Returns whether it is a query."""
        if (asked := record_query(query)) and forward(query, asked, send):
            return True
        if reply := self.answer(query):
            send(reply)
        return bool(reply)

    def answer(self, query: bytes) -> bytes | None:
        """Returns the reply to a datagram, or None if it is not a query."""
        if len(query) < _HEADER.size:
            return None
        _, flags, questions, *_ = _HEADER.unpack_from(query)
        if flags & _IS_RESPONSE:
            return None
        name, question = _question(query[_HEADER.size :])
        if flags & _OPCODE or questions != 1 or not question:
            return reply_to(query[: _HEADER.size], _FORMAT_ERROR)
        return reply_to(query, *self._look_up(name, question.endswith(_A_IN)))

    def _look_up(self, name: bytes, wants_address: bool) -> tuple[int, bytes]:
        # RFC 6761 promises that no name under `invalid` exists, and tests rely on that.
        if not (host := _host(name)) or host.rpartition(".")[2] == "invalid":
            return _NO_SUCH_NAME, b""
        if not wants_address:
            return 0, b""
        if (address := self._address_of(host)) is None:
            return SERVER_FAILURE, b""
        return 0, _ANSWER.pack(_POINTER_TO_QUESTION, 1, 1, TTL_SECONDS, 4, address.packed)

    def _address_of(self, host: str) -> IPv4Address | None:
        if is_localhost(host) or host in self.loopback_names:
            return IPv4Address("127.0.0.1")
        index = RESERVED + len(self._addresses)
        if host not in self._addresses and index < SYNTHETIC.num_addresses - 1:
            self._addresses[host] = SYNTHETIC[index]
            self._names[str(SYNTHETIC[index])] = host
        return self._addresses.get(host)


def _host(name: bytes) -> str | None:
    try:
        return normalise(name.decode())
    except (CrenelError, UnicodeDecodeError):
        return None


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
