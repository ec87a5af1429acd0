"""Writes the smallest request, given the user's text, for Gemini, Bedrock and Ollama."""


def gemini_request(text):
    return {"contents": [{"role": "user", "parts": [{"text": text}]}]}


def converse_request(text):
    return {"messages": [{"role": "user", "content": [{"text": text}]}]}


def _code_assist(text):
    return {"model": "asked:0", "project": "p", "request": gemini_request(text)}


def _invoke(text):
    return {"anthropic_version": "2023-05-31", "messages": [{"role": "user", "content": text}]}


def _chat(text):
    return {"model": "asked:0", "messages": [{"role": "user", "content": text}]}


_ARN = "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2Fasked%3A0"
_VERTEX = "/v1/projects/p/locations/global/publishers/google"

# By path. Each asks for the model `asked:0`.
OTHER_APIS = {
    "/v1beta/models/asked%3A0:generateContent": gemini_request,
    "/v1beta/models/asked%3A0:streamGenerateContent": gemini_request,
    f"{_VERTEX}/models/asked%3A0:streamGenerateContent?alt=sse": gemini_request,
    "/v1internal:generateContent": _code_assist,
    "/v1internal:streamGenerateContent?alt=sse": _code_assist,
    "/model/asked%3A0/converse": converse_request,
    f"/model/{_ARN}/converse-stream": converse_request,
    "/model/asked:0/invoke": _invoke,
    "/model/asked:0/invoke-with-response-stream": _invoke,
    "/api/chat": _chat,
    "/api/chat?whole": lambda text: _chat(text) | {"stream": False},
    "/api/generate": lambda text: {"model": "asked:0", "prompt": text},
}
