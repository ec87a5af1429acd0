"""Reads model calls and tool calls out of the traffic as it passes. It changes no byte."""
