"""Keeps an isolated run's copy in step with a sandbox that shares no disk with the host.

`session` sends the sandbox's files and brings its changes back. `git_objects` keeps the content of
denied files out of what is sent of a repository, and `home` gives the run a home of its own.
"""
