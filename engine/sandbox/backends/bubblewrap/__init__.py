"""Runs a sandbox with bubblewrap: no daemon, no image, and the host's own tools, read-only."""
