"""Gives a sandbox the user's git settings, hooks and ignore lists, less the credentials."""
