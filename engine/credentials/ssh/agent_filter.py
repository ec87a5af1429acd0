"""Decides which of a sandbox's requests reach the user's ssh-agent. It does no I/O.

A login's signature covers the session's identifier, a hash over the key exchange and the server's
key. So it is good only at the server whose key signed that identifier, and ssh shows that proof to
its agent in `session-bind@openssh.com`. The checks follow those of OpenSSH's `ssh-agent.c` for keys
that are limited to destinations.
"""

from typing import NamedTuple

from . import wire
from .grant import SshGrant, SshHost
from .host_keys import HostKey

_SESSION_BIND = b"session-bind@openssh.com"
_USERAUTH_REQUEST = 50
_HOST_BOUND = b"publickey-hostbound-v00@openssh.com"
_SSHSIG = b"SSHSIG"
_DIGEST_SIZES = {b"sha256": 32, b"sha512": 64}
# The sizes of a key exchange's hash. Whatever else a host's key signs is longer.
_SESSION_SIZES = (20, 32, 48, 64)
_CHANGES = {
    **dict.fromkeys((17, 20, 25, 26), "add a key"),
    **dict.fromkeys((9, 18, 19, 21), "remove keys"),
    **dict.fromkeys((22, 23), "lock or unlock the agent"),
}


class AgentRefusal(Exception):
    """Says what was refused and why, in words that complete "refused to"."""


class SignatureRequest(NamedTuple):
    key: str
    """The fingerprint of the user's key."""
    host: SshHost | None = None
    """Where it logs in. None for a signature of git's."""
    user: str | None = None
    digest: str | None = None
    """The hash of the commit or tag."""


class AgentFilter:
    """Follows one connection to the agent."""

    def __init__(self, grant: SshGrant) -> None:
        self._grant = grant
        self._bound: tuple[bytes, HostKey] | None = None
        self._spoiled: str | None = None
        """Why this connection gets no signature any more."""

    def check(self, message: bytes, stored: SshGrant | None) -> SignatureRequest | None:
        """Raises `AgentRefusal` unless the message may pass. Describes it if it asks to sign.

        `stored` is the grant as it is now. It can narrow the run's, and never widens it.
        """
        if not stored:
            raise AgentRefusal("answer: the grant ssh was revoked")
        fields = wire.WireReader(message)
        try:
            kind = fields.byte()
            if kind == wire.SIGN_REQUEST:
                return self._sign(fields, stored)
            if kind == wire.REQUEST_IDENTITIES:
                return fields.end()
            if kind == wire.EXTENSION and fields.string() == _SESSION_BIND:
                return self._bind(fields)
        except ValueError:
            raise AgentRefusal("answer a request that is no login or signature of git's") from None
        what = _CHANGES.get(kind, f"answer a request of type {kind}")
        raise AgentRefusal(f"{what}: a sandbox may only list keys and ask for signatures")

    def _bind(self, fields: wire.WireReader) -> None:
        try:
            blob, session, signature = fields.string(), fields.string(), fields.string()
            is_forwarded = fields.byte()
            fields.end()
            if is_forwarded or self._bound:
                self._spoiled = "the agent cannot be forwarded to another host"
            elif len(session) in _SESSION_SIZES:
                self._bound = session, HostKey(blob, session, signature)
            else:
                raise ValueError
        except ValueError:
            self._spoiled = "the server's signature of the session does not verify"
        if self._spoiled:
            raise AgentRefusal(f"serve a session: {self._spoiled}")

    def _sign(self, fields: wire.WireReader, stored: SshGrant) -> SignatureRequest:
        key, data, _flags = fields.string(), fields.string(), fields.uint32()
        fields.end()
        if self._spoiled:
            raise AgentRefusal(f"sign: {self._spoiled}")
        check = self._for_git if data.startswith(_SSHSIG) else self._for_login
        return check(key, wire.WireReader(data), stored)

    def _for_login(self, key: bytes, data: wire.WireReader, stored: SshGrant) -> SignatureRequest:
        """Checks a request for public key authentication (RFC 4252, section 7)."""
        session, kind, user = data.string(), data.byte(), data.string()
        service, method, is_signed = data.string(), data.string(), data.byte()
        _algorithm, named_key = data.string(), data.string()
        named_host = data.string() if method == _HOST_BOUND else None
        data.end()
        if (kind, service, is_signed, named_key) != (_USERAUTH_REQUEST, b"ssh-connection", 1, key):
            raise ValueError
        if method not in (b"publickey", _HOST_BOUND):
            raise ValueError
        if not self._bound:
            raise AgentRefusal(
                "sign a login: the client did not prove which host it is for. "
                "Use the ssh of OpenSSH 8.9 or later in the sandbox"
            )
        bound_session, host_key = self._bound
        if session != bound_session or named_host not in (None, host_key.blob):
            raise AgentRefusal("sign a login: it is for another session than the one that is bound")
        still = {host.target for host in stored.hosts if host_key.belongs_to(host)}
        for host in self._grant.hosts:
            if host.target in still and host_key.belongs_to(host):
                return SignatureRequest(wire.fingerprint(key), host, user.decode(errors="replace"))
        raise AgentRefusal(
            f"sign a login: the host key {wire.fingerprint(host_key.blob)} is not that of a "
            "granted host. Name each host in: crenel grant ssh --host HOST"
        )

    def _for_git(self, key: bytes, data: wire.WireReader, stored: SshGrant) -> SignatureRequest:
        """Checks what `ssh-keygen -Y sign` has an agent sign."""
        data.take(len(_SSHSIG))
        namespace, reserved, algorithm, digest = (data.string() for _ in range(4))
        data.end()
        if reserved or len(digest) != _DIGEST_SIZES.get(algorithm):
            raise ValueError
        if namespace != b"git":
            raise AgentRefusal("sign a file: only git's namespace can be granted")
        if not (self._grant.signing_key and stored.signing_key):
            raise AgentRefusal("sign for git: that needs `crenel grant ssh --sign`, and a new run")
        if not wire.key_text(key) == self._grant.signing_key == stored.signing_key:
            raise AgentRefusal("sign for git: that key is not the one that the grant signs with")
        described = f"{algorithm.decode()}:{digest.hex()}"
        return SignatureRequest(wire.fingerprint(key), digest=described)
