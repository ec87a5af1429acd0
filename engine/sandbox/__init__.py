"""Starts a sandbox, with Docker or bubblewrap behind one small interface."""
