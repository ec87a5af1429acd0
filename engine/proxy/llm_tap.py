"""Shows a request's bytes to the model API decoders, which can neither delay nor fail it."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from mitmproxy import http

from ..llm.anthropic import AnthropicMessages
from ..llm.buffer import Budget, Json, TooLarge
from ..llm.decoder import ApiDecoder
from ..llm.model_call import CallContext, ModelCall
from ..llm.observer import DeferredDecoding
from ..llm.openai_chat import ChatCompletions
from ..llm.openai_responses import OpenAiResponses
from ..llm.readers import HttpReader, WebSocketReader
from ..record.events import ModelUndecoded
from .http import headers

# By the end of the path, on any host. The last two are Anthropic's on Google's Vertex AI.
_APIS: dict[str, type[ApiDecoder]] = {
    "/chat/completions": ChatCompletions,
    "/responses": OpenAiResponses,
    "/messages": AnthropicMessages,
    ":rawPredict": AnthropicMessages,
    ":streamRawPredict": AnthropicMessages,
}
_ENDINGS = tuple(_APIS)


def api_at(method: str | None, path: str) -> type[ApiDecoder] | None:
    """Returns the decoder for a request that may be a model call, as a GET may be by opening a
    WebSocket. Other traffic pays for this check alone."""
    if not path.endswith(_ENDINGS):
        return None
    api = next(api for ending, api in _APIS.items() if path.endswith(ending))
    return api if method == "POST" or (method == "GET" and api is OpenAiResponses) else None


class LlmTap:
    """Decodes one request's model calls. Call it after passing the bytes on, so that it reads them
    after the write that sends them."""

    def __init__(
        self,
        api: type[ApiDecoder],
        request: http.Request,
        context: CallContext,
        budget: Budget,
        deferred: DeferredDecoding,
    ) -> None:
        self._api, self._context, self._deferred = api, context, deferred
        self._reader = (
            HttpReader(api, self._begin, budget, _coding(request))
            if request.data.method == b"POST"
            else WebSocketReader(api, self._begin, budget)
        )
        self._forwarded = self._whole = self._over = False

    def sent(self, data: bytes) -> None:
        self._soon(self._reader.sent, data)

    def sent_all(self) -> None:
        self._whole = True
        if self._forwarded:
            self._soon(self._reader.sent_all)

    def forwarded(self) -> None:
        """Notes that the request has gone to its server. If it had to wait, it may have ended."""
        if self._whole and not self._forwarded:
            self._soon(self._reader.sent_all)
        self._forwarded = True

    def responded(self, response: http.Response) -> None:
        self._soon(self._reader.responded, response.status_code, _coding(response))

    def received(self, data: bytes) -> None:
        """Reads response bytes, dated when the loop woke: the agent may have acted on them."""
        since_waking = time.monotonic() - asyncio.get_running_loop().time()
        self._soon(self._reader.received, data, ago=since_waking)

    def close(self) -> None:
        self._soon(self._reader.ended)
        self._soon(self._stop)

    def _begin(self, request: Json, at: float) -> ModelCall:
        return ModelCall(self._context, self._api(), request, at)

    def _soon(self, step: Callable[..., None], *arguments: object, ago: float = 0) -> None:
        if not self._over:
            self._deferred.add(partial(self._take, step, time.time() - ago, *arguments))

    def _take(self, step: Callable[..., None], at: float, *arguments: object) -> None:
        try:
            if not self._over:
                step(at, *arguments)
        except Exception as error:
            self._give_up(error)
            self._stop(at)

    def _stop(self, at: float) -> None:
        self._over = True
        self._reader.abandon(at)

    def _give_up(self, error: Exception) -> None:
        """Records that decoding failed. Only `TooLarge` is quoted: others might hold traffic."""
        exchange = self._context.exchange
        reason = str(error) if isinstance(error, TooLarge) else "its shape is unknown"
        message = f"a model call to {exchange.host} was not fully decoded: {reason}"
        event = ModelUndecoded(
            msg=message, reason=reason, error=type(error).__name__, span_id=exchange.span.id
        )
        self._context.recorder.event(event)


def _coding(message: http.Message) -> bytes:
    return b",".join(headers.values(message, b"content-encoding")).lower()
