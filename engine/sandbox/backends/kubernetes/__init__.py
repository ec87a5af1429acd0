"""Runs a sandbox as a pod of a Kubernetes cluster."""
