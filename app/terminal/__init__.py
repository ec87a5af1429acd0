"""Connects a terminal, or a pair of pipes, to a running command."""
