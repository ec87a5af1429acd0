"""Starts, links and stops the zones of a run."""
