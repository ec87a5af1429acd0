"""Prices model calls, keeps the totals, and holds a run to its budget."""
