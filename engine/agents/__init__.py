"""Describes the coding agents that Crenel knows: one module each, listed in `registry`."""
