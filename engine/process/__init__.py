"""Starts child processes and talks to them, and manages this one's descriptors and imports."""
