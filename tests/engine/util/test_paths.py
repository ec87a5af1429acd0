from itertools import product
from pathlib import Path

from crenel.engine.util.paths import is_within


def test_is_within_agrees_with_pathlib():
    names = ("/", "/a", "/a/", "/ab", "/a/b", "/a b", "/a/../b", "/b")
    for path, folder in product(map(Path, names), repeat=2):
        assert is_within(path, folder) == path.is_relative_to(folder), (path, folder)
