"""Verifies a run's hash chain and signatures, in its folder or in an exported bundle."""
