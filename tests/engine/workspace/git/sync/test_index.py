"""The index file is read and written as git does it."""

import random

import pytest

from crenel.engine.workspace.git.command import GitError
from crenel.engine.workspace.git.sync.index import Index, is_valid
from support.private_git import shell

VARIED = """git checkout -qb t; commit a README; git checkout -q main; commit b README
    git merge t || true; long=$(printf 'x%.0s' $(seq 200)); mkdir -p $long; touch $long/a later skip
    ln -s README link; git add $long link skip; git add -N later
    git update-index --skip-worktree skip; git update-index --assume-unchanged link"""
LISTING = "git ls-files --stage -v; git status --porcelain"


@pytest.mark.parametrize("version", [3, 4])
def test_entries_survive_a_round_trip(repository, version):
    shell(f"{VARIED}; git update-index --index-version {version}", repository)
    before, file = shell(LISTING, repository), repository / ".git/index"
    original = Index(file.read_bytes(), "sha1")
    values = {path.decode(): original.value(path.decode()) for path in original.entries}
    for start in (original, Index(b"", "sha1")):
        file.write_bytes(content := start.changed(values, None).content)
        assert Index(content, "sha1").differences(original) == []
        assert shell(LISTING, repository) == before


def test_a_corrupt_index_raises_only_the_one_error(repository):
    shell(VARIED, repository)
    content, chance, refused = (repository / ".git/index").read_bytes()[:-20], random.Random(0), 0
    for _ in range(2000):
        spoilt = bytearray(content + bytes(20))  # With no checksum, as under `index.skipHash`.
        spoilt[chance.randrange(len(content))] = chance.randrange(256)
        try:
            Index(bytes(spoilt), "sha1").differences(Index(b"", "sha1"))
        except GitError:
            refused += 1
    assert refused


@pytest.mark.parametrize(
    "path", ["", "/a", "a//b", "a/", "../a", "a/./b", ".git", "a/.GIT/b", ".git. /a", ".g\u200cit"]
)
def test_a_path_that_git_refuses_is_refused(path):
    value = f"100644 {'0' * 40} 0"
    assert not is_valid(path, value)
    assert is_valid(".github/..a", value)
