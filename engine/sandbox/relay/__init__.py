"""Reaches a sandbox on an engine that shares no descriptors with this machine."""
