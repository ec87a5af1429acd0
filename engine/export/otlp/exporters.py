"""Wraps the official exporters, which read the `OTEL_EXPORTER_OTLP_*` variables themselves."""

import logging
import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any, Literal
from urllib.parse import unquote

from ...util import urls
from ...util.text import clip
from ..target import ExportTarget, ServiceUnavailable, how_to_install

type OtlpSignal = Literal["traces", "logs"]

_CLASSES = {"traces": ("trace", "OTLPSpanExporter"), "logs": ("log", "OTLPLogExporter")}
_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
# A library's account of a failed connection nests several exceptions.
_REASON_LIMIT = 400


class _ErrorLogHandler(logging.Handler):
    """Keeps an exporter's first logged error, since it returns only that it failed."""

    first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or record.getMessage()


_error_log = _ErrorLogHandler(logging.WARNING)
logging.getLogger("opentelemetry").addHandler(_error_log)
logging.getLogger("opentelemetry").propagate = False


class Exporter:
    def __init__(self, target: ExportTarget, signal: OtlpSignal) -> None:
        self._target = target
        self._signal: OtlpSignal = signal
        self.wanted = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").lower() != "none"
        self._exporter: Any = None

    def send(self, items: Sequence[object]) -> int:
        """Sends the items, and returns how many were sent."""
        if not (items and self.wanted):
            return 0
        self._exporter = self._exporter or self._create()
        _error_log.first = None
        if self._exporter.export(items).name != "SUCCESS":
            raise self._failure(_error_log.first or "no reason was given")
        return len(items)

    def close(self) -> None:
        if self._exporter:
            self._exporter.shutdown()

    def _create(self) -> Any:
        protocol = self._setting("PROTOCOL") or "http/protobuf"
        if protocol not in _PACKAGES:
            known = " or ".join(_PACKAGES)
            raise self._failure(f"set OTEL_EXPORTER_OTLP_PROTOCOL to {known}, not {protocol!r}")
        stem, name = _CLASSES[self._signal]
        module = f"opentelemetry.exporter.otlp.proto.{_PACKAGES[protocol]}.{stem}_exporter"
        try:
            return getattr(import_module(module), name)(endpoint=self._endpoint(protocol))
        except ImportError:
            raise ServiceUnavailable(how_to_install("otlp")) from None
        except Exception as error:
            raise self._failure(f"check the OTEL_EXPORTER_OTLP_* variables: {error}") from None

    def _endpoint(self, protocol: str) -> str | None:
        if (url := self._target.url) == urls.FROM_ENVIRONMENT:
            return None
        base = url.rstrip("/").removesuffix("/v1/traces")
        return base if protocol == "grpc" else f"{base}/v1/{self._signal}"

    def _setting(self, name: str) -> str:
        own = os.environ.get(f"OTEL_EXPORTER_OTLP_{self._signal.upper()}_{name}")
        return (own or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()

    def _failure(self, reason: str) -> ServiceUnavailable:
        values = [pair.partition("=")[2].strip() for pair in self._setting("HEADERS").split(",")]
        secrets = [*values, *map(unquote, values)]
        secrets += urls.passwords(self._target.url) + urls.passwords(self._setting("ENDPOINT"))
        message = clip(urls.without(secrets, reason), _REASON_LIMIT).rstrip(".")
        if self._signal == "logs" and ("code: 404" in reason or "UNIMPLEMENTED" in reason):
            message += ". If it takes traces only, set OTEL_LOGS_EXPORTER=none"
        return ServiceUnavailable(
            f"{self._target.shown} did not take the {self._signal}: {message}"
        )
