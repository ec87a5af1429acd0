"""The sandbox's only way out."""
