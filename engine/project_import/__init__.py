"""Turns a `devcontainer.json` and Compose files into the settings that `crenel init` writes."""
