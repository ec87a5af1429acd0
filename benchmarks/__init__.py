"""Measures Crenel beside its peers: `./dev bench`. docs/internals/performance.md has the methods."""

import sys
from pathlib import Path

# The servers and records are those that the tests use.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
