"""A run's files: the one writer, redaction and the readers."""
