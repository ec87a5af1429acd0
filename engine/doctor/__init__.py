"""Finds out whether Crenel can work on this machine, and what to do where it cannot."""
