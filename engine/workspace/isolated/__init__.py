"""Gives an isolated run a private copy of the workspace, and keeps it until it is applied."""
