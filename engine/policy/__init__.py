"""Parses the rule language, and decides requests by its rules."""
