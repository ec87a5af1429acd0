"""Lets a sandbox use git freely, without a way to make the host's git run its programs.

`sync/` mounts a private git directory over each real one, and keeps the two in step.
`user_setup/` carries the user's settings and hooks in, less the credentials.
`quarantine/` deals with hooks and settings that the sandbox writes anywhere else.
`isolated/` syncs with mirrors of the real directories instead, and `apply/` brings their work back.
The modules at this level serve them all, but for `revert`, which undoes what a sync did.
"""
