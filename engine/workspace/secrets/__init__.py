"""Finds the secrets in the workspace's files that exist to hold them."""
