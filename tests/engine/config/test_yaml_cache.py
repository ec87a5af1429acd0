"""The cache gives what the parser gave, and keeps none of a file's text."""

import marshal

import pytest

from crenel.engine.config import yaml_cache, yaml_tree
from crenel.engine.config.yaml_cache import parse_cached
from crenel.engine.util import paths

TEXT = """\
env: {PASSWORD: hunter2-hunter2, EMPTY: "", NOTHING: , "é": '80:80'}
mounts: []
zones:
  db:
    listen: [5432, 5433]
    env: {}
policy: |
  net allow_http "a.test"

    # Indented
"""


@pytest.fixture
def cache():
    return paths.make_private(paths.state_dir()) / "parsed-config"


def test_a_file_is_parsed_once_and_none_of_it_is_stored(cache, monkeypatch):
    tree = yaml_tree.parse_yaml(TEXT, "a.yaml")
    assert parse_cached(TEXT, "a.yaml") == tree
    assert parse_cached(TEXT.replace("5433", "5434"), "a.yaml") != tree
    monkeypatch.delattr(yaml_tree, "parse_yaml")
    assert repr(parse_cached(TEXT, "a.yaml")) == repr(tree)
    assert b"hunter2" not in cache.read_bytes()


@pytest.mark.parametrize("text", ["", 'a: "b\\tc"', 'a: "b\\nc"', "a: >\n b\n c\n", "a: b\r\n"])
def test_any_text_reads_the_same_the_second_time(cache, text):
    assert [parse_cached(text, "a") for _ in range(2)] == [yaml_tree.parse_yaml(text, "a")] * 2


@pytest.mark.parametrize("damage", [b"", b"junk", marshal.dumps(5), marshal.dumps([1])])
def test_a_damaged_cache_is_replaced_and_stays_bounded(cache, damage):
    cache.write_bytes(damage)
    for number in range(yaml_cache.FILE_LIMIT + 1):
        assert parse_cached(f"{number}", "a").value == f"{number}"
    assert len(marshal.loads(cache.read_bytes())) == yaml_cache.FILE_LIMIT
