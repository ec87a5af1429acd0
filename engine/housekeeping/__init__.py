"""Decides which runs stay, and removes the others and whatever a crash left behind."""
