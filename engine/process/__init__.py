"""Starts child processes, and looks after this one."""
