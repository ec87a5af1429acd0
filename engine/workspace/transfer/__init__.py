"""Replicates the host's folders in a volume that the host cannot reach, such as a pod's."""
