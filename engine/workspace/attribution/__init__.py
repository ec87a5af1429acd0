"""Infers who changed each file of a workspace that the sandbox shares with the user."""
