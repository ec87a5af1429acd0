"""Syncs each real git directory with the private one that a sandbox has in its place.

`startup` builds a `workspace_sync`, which has one `repository_sync` for each repository. That
compares the `state` of a `host_repository` and a `private_repository`. Then `receive` asks
`incoming_checks` which of the sandbox's changes are safe, and writes those to the host.
"""
