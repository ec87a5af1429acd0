"""Defines the private socket on which a run's supervisor serves its clients."""
