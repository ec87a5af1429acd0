"""Lets git work in a sandbox, and keeps the host's git from running what the sandbox wrote."""
