"""The way to a sandbox on an engine that shares no descriptors with this machine."""
