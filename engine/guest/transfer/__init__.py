"""Keeps trees of files the same on the host and in a volume, over one reliable stream.

Both ends run the same code. Each has an `index` of what both are known to hold. A `sender` compares
its disk with that and writes the difference as a batch, in the format of `wire`. A `receiver`
stages the batch, and `commit` puts it in place, using `bases`, `moves` and `replacement`. `server`
is the end beside the volume, and `workspace.transfer.client` the one on the host.
"""
