"""The one process a run that owns its sandbox, its proxy and its record."""
