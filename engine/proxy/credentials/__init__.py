"""The proxy's part in credentials: swapping a secret in, and masking its echoes."""
