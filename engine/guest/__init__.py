"""Holds the sandbox's init, which runs as PID 1 and imports the standard library only."""
