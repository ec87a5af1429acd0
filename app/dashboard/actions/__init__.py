"""Holds one module for each key of `widgets/run_keys.py`, with a `perform(screen, run)`."""
