"""Checks the head of a request, and makes the changes that a head needs on its way through."""

import re
from collections.abc import Callable, Sequence

from ...policy.hosts import split_destination
from ...policy.rules import Rule, RuleTarget
from ...util.errors import CrenelError
from ..origin import Origin, Refusal
from ..upstream_proxy import UpstreamProxy
from .mitm_adapter import by_name, http, validate_headers

_METHOD = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# Servers differ on whether a path ends at `#`, so a rule could not be matched against it.
_PATH = re.compile(rb"\*|/[^\x00-\x20\x7f#?]*(?:\?[^\x00-\x20\x7f]*)?")
_BREAKS_A_LINE = re.compile(rb"[\x00\r\n]")
# After an upgrade to these, further requests would pass unseen.
_CARRIES_HTTP = re.compile(rb"h2|http/|tls/", re.IGNORECASE)
# CONNECT has no scheme.
_USES_TLS = {b"": False, b"http": False, b"ws": False, b"https": True, b"wss": True}
_IDEMPOTENT = {b"GET", b"HEAD", b"OPTIONS"}


NO_BODY = (204, 304)


def values(message: http.Message, name: bytes) -> Sequence[bytes]:
    """Returns each value of the header `name`, which is in lower case."""
    return by_name(message.data.headers).get(name, ())


def remove(message: http.Message, *names: bytes) -> None:
    headers = message.data.headers
    if not by_name(headers).keys().isdisjoint(names):
        headers.fields = tuple([field for field in headers.fields if field[0].lower() not in names])


def copy_of[M: http.Message](message: M) -> M:
    """Returns a copy of a head. `message.copy` serializes it, which is far slower."""
    copy, data = object.__new__(type(message)), object.__new__(type(message.data))
    vars(data).update(vars(message.data), headers=http.Headers(message.data.headers.fields))
    copy.data = data
    return copy


def kept_alive(request: http.Request) -> http.Request | None:
    """Returns a copy without `Connection: close`, if the request has that. The header is about the
    client's own connection (RFC 9110, section 7.6.1), so the server's can serve the next client."""
    if values(request, b"connection") != [b"close"] or not request.is_http11:
        return None
    is_signed = b"connection" in b"".join(values(request, b"authorization"))
    if is_signed or values(request, b"upgrade"):
        return None
    remove(request := copy_of(request), b"connection")
    return request


def is_repeatable(request: http.Request, has_body: bool) -> bool:
    return not has_body and request.data.method in _IDEMPOTENT


def is_grpc(message: http.Message) -> bool:
    kind = b"".join(values(message, b"content-type"))
    return kind.partition(b"+")[0].partition(b";")[0] == b"application/grpc"


def named_target(request: http.Request) -> Origin | None:
    """Returns where a request that is addressed to the proxy wants to go, if that is valid."""
    data = request.data
    try:
        host, port = split_destination(data.authority.decode())
    except (CrenelError, UnicodeDecodeError):
        return None
    tls = _USES_TLS.get(data.scheme)
    return None if tls is None else Origin(host, port or data.port, tls)


def restore_name(request: http.Request, target: Origin, name_of: Callable[[str], str]) -> None:
    """Puts the target's name where the URL or `Host` has the address that was made up for it.

    No server knows that address. Programs that look a name up themselves send it all the same.
    """
    data = request.data
    if data.authority[:1].isdigit():
        data.authority = _restored(data.authority, target, name_of)
    if len(hosts := values(request, b"host")) == 1 and hosts[0][:1].isdigit():
        request.headers[b"host"] = _restored(hosts[0], target, name_of)


def _restored(claim: bytes, target: Origin, name_of: Callable[[str], str]) -> bytes:
    host, colon, port = claim.partition(b":")
    is_made_up = name_of(host.decode("latin-1")) == target.host
    return target.host.encode() + colon + port if is_made_up else claim


def check(
    request: http.Request, target: Origin, server_name: str | None, *, any_host: bool = False
) -> None:
    """Raises `Refusal` unless the request can be read in one way only, and names only `target`.

    With `any_host`, it may ask for any of the server's virtual hosts.
    """
    data = request.data
    try:
        validate_headers(request)
    except ValueError as error:
        raise Refusal("malformed", f"the request is malformed: {error}") from None
    if data.method.upper() == b"CONNECT":
        raise Refusal("malformed", "CONNECT can only be sent to the proxy itself, over HTTP/1")
    if not _METHOD.fullmatch(data.method) or not _PATH.fullmatch(data.path):
        raise Refusal("malformed", "the request's method or path is malformed")
    if _BREAKS_A_LINE.search(b"".join([value for _, value in data.headers.fields])):
        raise Refusal("malformed", "a header's value holds a line break or NUL")
    hosts = values(request, b"host")
    if len(hosts) > 1:
        raise Refusal("malformed", "the request has more than one Host header")
    if hosts and not any_host:
        _agree("Host header", hosts[0].decode(errors="replace"), target)
    if data.authority and not (any_host and request.is_http2):
        _agree("URL", data.authority.decode(errors="replace"), target)
    if server_name:
        _agree("TLS server name", server_name, target)


def names(claim: str, target: Origin) -> bool:
    if claim == target.host or claim == target.authority:
        return True
    try:
        return split_destination(claim) in ((target.host, None), (target.host, target.port))
    except CrenelError:
        return False


def _agree(what: str, claim: str, target: Origin) -> None:
    if names(claim, target):
        return
    reason = f"the {what} names {claim}, but the connection is to {target.authority}"
    rule = Rule("allow_tcp", (RuleTarget(target.host, target.port),)).text
    advice = f"If that is a proxy, `{rule}` passes it through unread, to whatever it can reach"
    raise Refusal("host_mismatch", f"{reason}. {advice}")


def address(request: http.Request, target: Origin) -> None:
    """Rewrites a checked request for the server itself: no proxy headers, no upgrade to HTTP."""
    data = request.data
    remove(request, b"proxy-authorization", b"proxy-connection")
    if (offers := values(request, b"upgrade")) and any(map(_CARRIES_HTTP.search, offers)):
        remove(request, b"upgrade", b"http2-settings", b"connection")
    data.scheme = target.scheme.encode()
    if not request.is_http2:
        data.authority = b""
    if not data.authority and not values(request, b"host"):
        data.headers.insert(0, b"Host", target.authority)


def check_response(response: http.Response) -> None:
    """Mends the faults of framing that clients forgive. Raises `ValueError` for the others."""
    if response.data.status_code in NO_BODY:
        remove(response, b"transfer-encoding")
    elif values(response, b"transfer-encoding"):
        remove(response, b"content-length")  # RFC 9112, section 6.3.
    validate_headers(response)


def via(proxy: UpstreamProxy, request: http.Request, target: Origin) -> http.Request:
    """Returns a copy of a plain HTTP request, in the absolute form that an upstream proxy takes."""
    request = copy_of(request)
    request.data.authority = target.authority.encode()
    remove(request, b"max-forwards")  # At zero, the proxy would reflect a TRACE, password and all.
    request.data.headers.fields += proxy.headers
    return request


def frame_for_http1(message: http.Message) -> None:
    """Marks a body of unknown length as chunked, since only HTTP/2 marks its end by itself."""
    if not values(message, b"content-length"):
        message.headers["transfer-encoding"] = "chunked"
