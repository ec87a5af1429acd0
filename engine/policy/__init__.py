"""The rule language and its decisions."""
