"""Protects the user's work: private git directories, checkpoints, diffs and undo."""
