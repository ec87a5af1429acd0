"""A real one-node Kubernetes cluster for the tests, in Linux namespaces of its own.

It needs root. Its network has no way out, so it pulls no image, and it enforces no NetworkPolicy.
"""
