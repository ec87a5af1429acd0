"""Checkpoints of the workspace: what is saved, where, and who changed it."""
