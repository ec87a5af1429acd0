"""Syncs each real git directory with the private one that a sandbox has in its place.

Start at `workspace_sync`, which has one `repository_sync` for each repository. That compares the
`state` of a `host_repository` and a `private_repository`, asks `incoming_checks` which of the
sandbox's changes are safe, and has `receive` write those to the host.
"""
