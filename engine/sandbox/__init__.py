"""Starts a sandbox: its mounts and environment, its back end, and the transport to its init."""
