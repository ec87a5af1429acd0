"""Finds the files of the workspace that are created, changed and deleted during a run."""
