"""Lends a sandbox the user's ssh-agent for named hosts. Only a run with that grant loads this."""
