"""Asks the user's own package tools where they download from."""
