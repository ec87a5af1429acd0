"""Manages secrets that a run may use and its sandbox never holds."""
