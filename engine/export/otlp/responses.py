"""Reads a collector's responses, which the official exporters drop once they have the status.

A success can still say that items were rejected. No public interface shows it, so this wraps the
exporters' inner parts.
"""

from contextlib import suppress
from importlib import import_module
from typing import Any

_SERVICES = {"traces": ("trace", "Trace"), "logs": ("logs", "Logs")}
_COUNTS = {"traces": "rejected_spans", "logs": "rejected_log_records"}


class LastResponse:
    """Holds what the collector said of the last batch."""

    def __init__(self, signal: str) -> None:
        self._signal = signal
        self.rejected = 0
        self.reason = ""
        self.redirected = False
        """Whether the status was a redirection, which the HTTP exporter takes for a success."""

    def watch(self, exporter: Any, protocol: str) -> None:
        with suppress(AttributeError):  # A later library that is laid out otherwise still sends.
            (self._watch_grpc if protocol == "grpc" else self._watch_http)(exporter)

    def _watch_http(self, exporter: Any) -> None:
        transport = exporter._client._transport
        request = transport.request

        def watched(*arguments: Any, **options: Any) -> Any:
            result = request(*arguments, **options)
            self.redirected = result.status_code in range(300, 400)
            self._note(self._parse(result))
            return result

        object.__setattr__(transport, "request", watched)

    def _watch_grpc(self, exporter: Any) -> None:
        make_stub = exporter._stub

        def watched_stub(channel: Any) -> Any:
            stub = make_stub(channel)
            export = stub.Export

            def watched(**options: Any) -> Any:
                return self._note(export(**options))

            stub.Export = watched
            return stub

        # The exporter makes a new stub whenever it reconnects.
        exporter._stub, exporter._client = watched_stub, watched_stub(exporter._channel)

    def _parse(self, result: Any) -> Any:
        """Returns the response's message, which is empty if the body is not one."""
        stem, name = _SERVICES[self._signal]
        service = import_module(f"opentelemetry.proto.collector.{stem}.v1.{stem}_service_pb2")
        response = getattr(service, f"Export{name}ServiceResponse")()
        with suppress(Exception):
            if (body := result.content()).startswith(b"{"):
                import_module("google.protobuf.json_format").Parse(body, response, True)
            else:
                response.ParseFromString(body)
        return response

    def _note(self, response: Any) -> Any:
        self.rejected = max(0, getattr(response.partial_success, _COUNTS[self._signal]))
        self.reason = response.partial_success.error_message
        return response
