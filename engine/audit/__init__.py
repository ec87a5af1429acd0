"""The hash chain over a run's files, its keys and its verification."""
