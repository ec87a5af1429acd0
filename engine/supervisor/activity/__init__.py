"""Tells what a run is doing and whether it needs the user, and lets them know."""
