"""Runs a sandbox as a container, on a Docker engine here or elsewhere."""
