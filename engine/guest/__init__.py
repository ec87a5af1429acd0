"""The sandbox's init. It runs as PID 1 on both back ends and imports the standard library only."""
