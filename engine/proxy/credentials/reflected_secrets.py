"""Changes the heads of a request and its response so that any reflected secret can be masked."""

from mitmproxy import http

from ...util.decompress import CODINGS, Decompressor
from ..http import headers
from .frame_masker import FrameMasker, grpc_header, websocket_header
from .masks import Masker, Masks
from .response_masker import ResponseMasker, ResponseSink, mask_headers

_OFFERS = (b"accept-encoding", b"grpc-accept-encoding", b"sec-websocket-extensions")
_CODINGS = (b"content-encoding", b"transfer-encoding")


def ask_for_uncompressed(request: http.Request) -> None:
    is_grpc = _is_grpc(request)
    headers.remove(request, *_OFFERS)
    request.data.headers.fields += ((_OFFERS[is_grpc], b"identity"),)


def mask_response(
    masks: Masks, request: http.Request, response: http.Response, sink: ResponseSink
) -> ResponseMasker | None:
    """Masks the head, and returns what any body must pass through. Raises `ValueError`."""
    response.data.reason = masks.apply(response.data.reason)
    mask_headers(masks, response.data.headers)
    status = response.status_code
    if status < 200:
        return None
    bodiless = status in headers.NO_BODY or request.data.method.upper() == b"HEAD"
    masker = FrameMasker(masks, grpc_header) if _is_grpc(response) else Masker(masks)
    decompressor = None if bodiless else _decompressor(request, response)
    return ResponseMasker(masks, masker, decompressor, sink)


def masker_after_upgrade(masks: Masks, protocol: str) -> Masker | FrameMasker:
    return FrameMasker(masks, websocket_header) if protocol == "WebSocket" else Masker(masks)


def _decompressor(request: http.Request, response: http.Response) -> Decompressor | None:
    """Returns the decompressor of a compressed body, and rewrites the head for the decoded body."""
    named = b",".join(value for name in _CODINGS for value in headers.values(response, name))
    words = named.lower().replace(b",", b" ").split()
    codings = [word for word in words if word not in (b"identity", b"chunked")]
    if not codings:
        return None
    if len(codings) > 1 or codings[0] not in CODINGS or response.status_code == 206:
        raise ValueError("its encoding could hide a granted secret")
    headers.remove(response, b"content-length", *_CODINGS)
    if response.is_http11 and request.is_http11:
        headers.frame_for_http1(response)
    return Decompressor(codings[0])


def _is_grpc(message: http.Message) -> bool:
    kind = b"".join(headers.values(message, b"content-type"))
    return kind.partition(b"+")[0].partition(b";")[0] == b"application/grpc"
