"""A terminal, or a pair of pipes, connected to a running command."""
