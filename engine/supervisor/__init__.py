"""Runs the supervisor: the one process of a run that owns its sandbox, proxy and record."""
