"""Keeps the host's git from obeying hooks and settings that a sandbox writes in the work tree.

Start at `guard`. It mounts `private_copies` over the files that it knows of at the start, and runs
a `scan` that renames any other that is unsafe.
"""
