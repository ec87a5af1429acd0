"""Writes a scripted reply in the form of each model API, whole and as a stream's events."""
