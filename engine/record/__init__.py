"""Writes, redacts and reads the files that record a run."""
