"""Takes a record elsewhere: to OpenTelemetry, to a shared PostgreSQL table, or into a HAR file."""
