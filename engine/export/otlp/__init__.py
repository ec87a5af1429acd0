"""Sends spans and events to OpenTelemetry. Importing these modules needs the `otlp` extra."""
