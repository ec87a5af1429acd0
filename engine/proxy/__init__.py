"""The proxy, which is the sandbox's only way to the network."""
