"""Turns a run's files into numbered rows for the dashboard. Nothing here draws."""
