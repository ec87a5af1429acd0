"""Records the billed requests that no decoder read, so that no total passes for the whole cost."""

import time
from functools import partial

from ..cost.calls import MODEL_CALL
from ..cost.meter import CostMeter
from ..llm.decoder import ApiDecoder
from ..llm.observer import ModelObserver
from ..llm.routes import api_at, is_billed_otherwise, plain_path
from ..llm.tool_calls import NAME_LIMIT, excerpt
from ..record.spans import OpenSpan
from ..util.decompress import CODINGS
from ..util.patterns import lazy_pattern
from .http.mitm_adapter import http
from .request_log import TrackedRequest

# These are searched for in the start of a body, which need not parse.
_MODEL = lazy_pattern(rb'"model"(?:\s*:\s*"|\r\n\r\n)([^"\\\r]*)["\r]')
_HISTORY = lazy_pattern(rb'"(?:messages|input)"\s*:\s*\[\s*\{\s*"(?:role|content)"')


class UndecodedCalls:
    """Is a guard that holds nothing. It looks at a request again once that has ended."""

    def __init__(self, meter: CostMeter, models: ModelObserver) -> None:
        self._meter, self._models = meter, models

    def __call__(self, tracked: TrackedRequest, _: http.Request) -> None:
        method, path = tracked.request.method, plain_path(tracked.request.path)
        is_billed = is_billed_otherwise(method, path)
        if is_billed or (method == "POST" and api_at(method, path)):
            # Deferred, so that it follows the decoding of the request's last bytes.
            ended = partial(self._ended, tracked, path, is_billed)
            tracked.after_finish.append(partial(self._models.defer, ended))

    def _ended(self, tracked: TrackedRequest, path: str, is_billed: bool) -> None:
        exchange = tracked.exchange
        was_served = exchange.outcome != "denied" and (exchange.status or 500) < 300
        if not was_served or (tracked.tap and tracked.tap.has_called):
            return
        body = exchange.request.head
        if b'"jsonrpc"' in body:  # MCP's older transport posts to /messages.
            return
        named = _MODEL.search(body)
        model = ApiDecoder.requested_model({}, path) or (
            named and named[1].decode(errors="replace")
        )
        is_opaque = tracked.sent.coding not in (b"", b"identity", *CODINGS)
        if not (is_billed or model or is_opaque or _HISTORY.search(body)):
            return  # Other services have such paths too.
        span = OpenSpan(MODEL_CALL, exchange.span.id, start=exchange.span.start)
        about = span.attributes
        about |= {"server.address": exchange.host, "server.port": exchange.port, "undecoded": True}
        is_embedding = "embed" in path.lower()
        about["gen_ai.operation.name"] = "embeddings" if is_embedding else "generate_content"
        recorder = self._models.recorder
        if isinstance(model, str):
            about["gen_ai.request.model"] = excerpt(model, recorder.redactor, NAME_LIMIT)
        self._meter.add_undecoded(span, partial(recorder.end_span, span, time.time()))
