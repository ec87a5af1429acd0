"""Explains in the exit summary what failed because of the sandbox, and what to do about it."""
