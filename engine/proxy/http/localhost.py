"""Calls a zone's server `localhost` if it listens on loopback only.

Such a server often refuses any other name, as its defence against DNS rebinding. MCP's SDKs do.
"""

from ..origin import Origin
from .headers import names, values
from .mitm_adapter import http


def addressed(request: http.Request, zone: Origin) -> http.Request:
    """Returns a copy of the request that names `localhost` where it named the zone."""
    request, local = request.copy(), zone._replace(host="localhost")
    if names(request.data.authority.decode(errors="replace"), zone):
        request.data.authority = local.authority.encode()
    if any(names(host.decode(errors="replace"), zone) for host in values(request, b"host")):
        request.headers[b"host"] = local.authority
    _move(request, b"origin", zone, local)
    _move(request, b"referer", zone, local)
    return request


def restore_redirect(response: http.Response, zone: Origin) -> None:
    """Puts the zone's name back in a redirect, which would lead to the client's own loopback."""
    _move(response, b"location", zone._replace(host="localhost"), zone)


def _move(message: http.Message, name: bytes, old: Origin, new: Origin) -> None:
    before, after = (f"{each.scheme}://{each.authority}".encode() for each in (old, new))
    match values(message, name):
        case [url] if url == before or url.startswith((before + b"/", before + b"?")):
            message.headers[name] = after + url.removeprefix(before)
        case _:
            pass
