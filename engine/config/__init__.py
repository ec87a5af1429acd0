"""Reads settings from flags, `agent.yaml` and the user's `config.yaml`."""
