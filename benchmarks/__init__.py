"""Measures Crenel beside its peers, by the methods in docs/internals/performance.md."""

import sys
from pathlib import Path

# The servers and records are those that the tests use.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
