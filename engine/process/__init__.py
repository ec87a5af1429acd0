"""Starts child processes, and manages this one's descriptors and imports."""
