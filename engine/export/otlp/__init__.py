"""Spans and events for OpenTelemetry. Importing these modules needs the `otlp` extra."""
