"""No change to a record exits 0, and every honest record does. Seeded, so a failure repeats."""

import shutil
import sqlite3
from random import Random

import orjson
import pytest

from crenel.app.cli import dispatch
from crenel.engine.record.schema import DATABASE
from support import forgery
from support.audit import bundle_of, sql, varied_run

# With 14 kinds of change to runs and 7 to each of two forms of bundle: 1,680 changes.
ROUNDS = 60
RUNS = 3


@pytest.fixture(scope="module")
def honest_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("honest")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRENEL_HOME", str(home))
        return home, [varied_run(Random(seed)).name for seed in range(RUNS)]


@pytest.fixture
def honest(honest_home, crenel_home):
    """The folders of sealed runs, in this test's own copy of their home."""
    home, names = honest_home
    shutil.copytree(home, crenel_home)
    return [crenel_home / "runs" / name for name in names]


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


def restore(folder, saved):
    now = contents(folder)
    for path in now.keys() - saved.keys():
        path.unlink()
    for path, content in saved.items() - now.items():
        path.write_bytes(content)


def audit(*arguments):
    return dispatch(["audit", *map(str, arguments)])


@pytest.mark.parametrize("seed", range(20))
def test_every_honest_run_and_bundle_exits_0(seed, tmp_path):
    folder, bundle = varied_run(Random(seed)), tmp_path / "bundle.json"
    assert audit(folder.name) == 0
    for options in ([], ["--hashes-only"]):
        assert audit(folder.name, "-y", "--export", bundle, *options) == 0
        assert audit("verify", bundle) == 0


@pytest.mark.parametrize("change", forgery.RUN_CHANGES, ids=lambda change: change.__name__)
def test_no_changed_run_exits_0(change, honest, tmp_path):
    for seed in range(ROUNDS):
        random = Random(f"{change.__name__} {seed}")
        folder, other = random.sample(honest, 2)
        saved = contents(folder)
        change(random, folder, other)
        assert audit(folder.name) != 0, f"seed {seed}"
        if seed % 6 == 0:
            assert audit(folder.name, "-y", "--export", tmp_path / "bundle.json") != 0
            assert audit("verify", tmp_path / "bundle.json") != 0
        restore(folder, saved)
    assert [audit(folder.name) for folder in honest] == [0] * RUNS


@pytest.mark.parametrize("hashes_only", [False, True], ids=["full", "hashes"])
@pytest.mark.parametrize("change", forgery.BUNDLE_CHANGES, ids=lambda change: change.__name__)
def test_no_changed_bundle_exits_0(change, hashes_only, honest, tmp_path):
    path = tmp_path / "bundle.json"
    stored = [orjson.dumps(bundle_of(run, path, hashes_only)) for run in honest]
    for seed in range(ROUNDS):
        random = Random(f"{change.__name__} {seed}")
        bundle, other = map(orjson.loads, random.sample(stored, 2))
        path.write_bytes(change(random, bundle, other))
        assert audit("verify", path) != 0, f"seed {seed}"
    path.write_bytes(stored[0])
    assert audit("verify", path) == 0


def test_a_changed_byte_of_the_database_passes_only_if_no_row_has_changed(honest):
    def rows():
        try:
            return [sql(folder, f"SELECT * FROM {table}") for table in forgery.TABLES]
        except sqlite3.DatabaseError:
            return "unreadable"

    folder, random, failed = honest[0], Random(0), 0
    original, expected = (folder / DATABASE).read_bytes(), rows()
    page_headers = [page + at for page in range(0, len(original), 4096) for at in range(16)]
    for at in [*range(120), *page_headers, *random.sample(range(len(original)), 150)]:
        changed = bytearray(original)
        changed[at] ^= random.randrange(1, 256)
        (folder / DATABASE).write_bytes(changed)
        assert audit(folder.name, "--list") in (0, 2)
        if audit(folder.name):
            failed += 1
        else:
            assert rows() == expected, f"byte {at}"
    assert failed > 100
