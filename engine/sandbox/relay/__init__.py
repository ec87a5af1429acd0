"""Reaches a sandbox over one multiplexed stream, where no descriptor can be passed out."""
