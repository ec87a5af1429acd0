"""Tells by a request's method and path which model API it may speak, on any host."""

import re
from urllib.parse import unquote

from .anthropic import AnthropicMessages
from .bedrock import BedrockConverse, BedrockInvoke
from .decoder import ApiDecoder
from .gemini import GenerateContent
from .ollama import OllamaChat, OllamaGenerate
from .openai_chat import ChatCompletions
from .openai_responses import OpenAiCompaction, OpenAiResponses

type Routes = dict[str, type[ApiDecoder]]

# By the end of the path.
_CALLS: Routes = {
    "/chat/completions": ChatCompletions,
    "/responses": OpenAiResponses,
    "/responses/compact": OpenAiCompaction,
    "/messages": AnthropicMessages,
    ":rawPredict": AnthropicMessages,
    ":streamRawPredict": AnthropicMessages,
    ":generateContent": GenerateContent,
    ":streamGenerateContent": GenerateContent,
    "/converse": BedrockConverse,
    "/converse-stream": BedrockConverse,
    "/invoke": BedrockInvoke,
    "/invoke-with-response-stream": BedrockInvoke,
    "/api/chat": OllamaChat,
    "/api/generate": OllamaGenerate,
}
# These hold a conversation and call no model.
_COUNTS: Routes = {
    "/messages/count_tokens": AnthropicMessages,
    "/count-tokens:rawPredict": AnthropicMessages,
    "/responses/input_tokens": OpenAiResponses,
    ":countTokens": GenerateContent,
    "/count-tokens": BedrockConverse,
}
# These are billed too, and are not decoded.
_UNDECODED = (
    *("/v1/completions", "/embeddings", "/v1/batches", "/messages/batches", "/v1/videos"),
    *("/images/generations", "/images/edits", "/images/variations", "/v1beta/interactions"),
    *("/audio/speech", "/audio/transcriptions", "/audio/translations"),
    *(":embedContent", ":batchEmbedContents", ":batchGenerateContent"),
    *(":predict", ":predictLongRunning", "/fim/completions", "/api/embed"),
)
_UNDECODED_WEBSOCKETS = ("/v1/realtime", "/openai/realtime", "BidiGenerateContent")
_ROUTES = _COUNTS | _CALLS
_ENDINGS, _COUNT_ENDINGS = tuple(_ROUTES), tuple(_COUNTS)


def api_at(method: str | None, path: str) -> type[ApiDecoder] | None:
    """Returns the decoder for a request that may be a model call."""
    api = api_beside(method, path)
    return None if not api or path.endswith(_COUNT_ENDINGS) else api


def api_beside(method: str | None, path: str) -> type[ApiDecoder] | None:
    """Is like `api_at`, but also knows the requests that only count a conversation's tokens.

    A GET may be a call by opening a WebSocket. Other traffic pays for the first check alone.
    """
    if not path.endswith(_ENDINGS):
        return None
    api = next(api for ending, api in _ROUTES.items() if path.endswith(ending))
    if api in (BedrockConverse, BedrockInvoke) and "/model/" not in path:
        return None
    return api if method == "POST" or (method == "GET" and api is OpenAiResponses) else None


def plain_path(path: str) -> str:
    """Returns a path as a lenient server takes it."""
    if "%" in path or "//" in path or path.endswith("/"):
        return re.sub("/+", "/", unquote(path)).rstrip("/")
    return path


def is_billed_otherwise(method: str | None, path: str) -> bool:
    """Returns whether a request is for a part of a model API that is billed and not decoded."""
    return path.endswith(_UNDECODED if method == "POST" else _UNDECODED_WEBSOCKETS)
