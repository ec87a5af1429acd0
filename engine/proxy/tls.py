"""Runs TLS over memory buffers, and caches the contexts for both sides of the proxy."""

import os
import ssl
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from ..util.errors import CrenelError
from ..util.paths import closing_fd

if TYPE_CHECKING:
    from .ca import CertificateAuthority

HTTP1, HTTP2 = "http/1.1", "h2"

# The most plain text in one record (RFC 8446, section 5.1).
RECORD_SIZE = 16384
# A context costs a millisecond or two to make and some 20 KB to keep.
CACHED_HOSTS = 256


class TlsSession:
    """One TLS session. Its methods raise `ssl.SSLError`."""

    def __init__(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Starts the client's end if there is a `server_name`, and otherwise the server's."""
        self._in, self.output = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._in, self.output, server_name is None, server_name)
        self.established = False
        self.ended = False
        """Whether the other end has sent close_notify."""

    @property
    def protocol(self) -> str | None:
        return self._ssl.selected_alpn_protocol()

    def decrypt(self, data: bytes) -> bytes:
        self._in.write(data)
        records: list[bytes] = []
        try:
            if not self.established:
                self._ssl.do_handshake()
                self.established = True
            while self._in.pending and not self.ended:
                records.append(self._ssl.read(RECORD_SIZE))
                self.ended = not records[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.ended = True
        return b"".join(records)

    def encrypt(self, data: bytes) -> bytes:
        """Returns the bytes to send: any handshake messages and alerts, then `data`."""
        if data:
            self._ssl.write(data)
        return self.output.read()

    def shut_down(self) -> None:
        with suppress(ssl.SSLError):
            self._ssl.unwrap()


class TlsContexts:
    def __init__(self, ca: "CertificateAuthority", upstream_ca: Path | None) -> None:
        self._ca = ca
        self._server = lru_cache(CACHED_HOSTS)(self._make_server)
        self._client = client_context(upstream_ca)
        self._with_roots: Future[ssl.SSLContext] | None = None

    def load_roots(self) -> Future[ssl.SSLContext]:
        """Starts to load the system's roots, once, in a thread: OpenSSL does it without the GIL."""
        if not self._with_roots:
            self._with_roots = ThreadPoolExecutor(1).submit(_add_roots, self._client)
        return self._with_roots

    def accept(self, host: str) -> TlsSession:
        """Returns a session in which the proxy presents a certificate for `host`."""
        return TlsSession(self._server(host))

    def connect(self, host: str, protocols: Sequence[str]) -> TlsSession:
        # OpenSSL copies the list into each new session, so one context serves every offer.
        (context := self.load_roots().result()).set_alpn_protocols(protocols)
        return TlsSession(context, host)

    def _make_server(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # In order of preference: HTTP/1.1 is several times faster to relay.
        context.set_alpn_protocols([HTTP1, HTTP2])
        context.num_tickets = 1
        certificate, key = self._ca.issue(host), self._ca.leaf_key_pem
        with _piped(certificate) as certificate_path, _piped(key) as key_path:
            context.load_cert_chain(certificate_path, key_path)
        return context


def client_context(upstream_ca: Path | None) -> ssl.SSLContext:
    """Returns a context that trusts `upstream_ca`, without the system's slow-loading roots."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # A company's CA is often an intermediate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if upstream_ca:
        try:
            context.load_verify_locations(upstream_ca)
        except OSError as error:
            raise CrenelError(
                f"cannot load upstream_ca {upstream_ca}: {describe(error)}. "
                "It must be a file of PEM certificates."
            ) from None
    return context


def _add_roots(context: ssl.SSLContext) -> ssl.SSLContext:
    system = ssl.get_default_verify_paths()
    if system.cafile or system.capath:
        context.load_default_certs()
    else:  # As with python.org's build for macOS.
        import certifi

        context.load_verify_locations(certifi.where())
    return context


def describe(error: BaseException) -> str:
    """Puts a network or TLS error into a few plain words."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return str(error.reason or error).lower().replace("_", " ")
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return "timed out" if isinstance(error, TimeoutError) else str(error)


@contextmanager
def _piped(content: bytes) -> Generator[str]:
    """Yields a path to `content`, since `ssl` loads keys by path and they must stay off disk."""
    reader, writer = os.pipe()
    with closing_fd(reader):
        with open(writer, "wb") as file:
            file.write(content)
        yield f"/dev/fd/{reader}"
