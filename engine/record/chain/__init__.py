"""Writes the hash chain and the signatures that cover a record."""
