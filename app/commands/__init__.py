"""Holds one module for each command or family of commands. `registry` lists them."""
