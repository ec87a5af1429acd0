"""The format is what its specification says, and what earlier releases stored still verifies."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from crenel.engine.audit import entries, trust
from crenel.engine.audit.bundle import export_run, verify_bundle
from crenel.engine.audit.verify import TrustRoots, verify_run
from crenel.engine.record.chain import format
from support import forgery
from support.audit import bundle_of, varied_run

HERE = Path(__file__).parent
VERIFIER = HERE / "independent_verifier.py"
WITHOUT_CRENEL = (
    "import runpy, sys; sys.modules['crenel'] = None; del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
FORMAT_1_SIGNER = "sha256:fdadda68f32410a3d720f17e6db810fbcb4c452705de1ed0027142076790a38b"

verdict = runpy.run_path(str(VERIFIER))["verdict"]


@pytest.fixture
def key():
    return f"ed25519:{trust.own_public_key().hex()}"


def test_the_independent_verifier_needs_nothing_of_crenel(key, tmp_path):
    def run(path, key):
        command = [sys.executable, "-I", "-c", WITHOUT_CRENEL, VERIFIER, path, key]
        return subprocess.run(command).returncode

    folder, full, hashes = varied_run(Random(0)), tmp_path / "full", tmp_path / "hashes"
    export_run(folder, full)
    export_run(folder, hashes, hashes_only=True)
    assert [run(path, key) for path in (folder, full, hashes)] == [0, 0, 0]
    assert run(full, "ed25519:" + "0" * 64) == 4


@pytest.mark.filterwarnings("ignore:unclosed database")
@pytest.mark.parametrize("change", forgery.RUN_CHANGES, ids=lambda change: change.__name__)
def test_both_verifiers_give_a_changed_run_the_same_verdict(change, key):
    other = varied_run(Random(0))
    for seed in range(5):
        folder = varied_run(Random(seed))
        change(Random(seed), folder, other)
        assert verdict(folder, key) == verify_run(folder).exit_code != 0


@pytest.mark.parametrize("change", [forgery.disturb_items, forgery.swap_in_member])
def test_both_verifiers_give_a_changed_bundle_the_same_verdict(change, key, tmp_path):
    folders, path = [varied_run(Random(seed)) for seed in range(2)], tmp_path / "bundle.json"
    for seed in range(20):
        bundles = [bundle_of(folder, path, hashes_only=seed % 2) for folder in folders]
        path.write_bytes(change(Random(seed), *bundles))
        assert verdict(path, key) == verify_bundle(path).exit_code != 0


def test_the_specification_gives_the_tables_word_for_word():
    specification = (HERE.parents[2] / "docs/audit-format.md").read_text()
    assert all(f"{table};" in specification for table in format.TABLES)


def test_a_run_and_a_bundle_of_format_1_still_verify(tmp_path):
    """The stored files are never made again: a new format gets a folder of its own."""
    roots = TrustRoots([FORMAT_1_SIGNER])
    folder = shutil.copytree(HERE / "format-1", tmp_path / "copy")
    assert verify_run(folder, roots=roots).verdict == "intact"
    assert verify_bundle(folder / "bundle.json", roots=roots).verdict == "intact"
    assert entries.page(folder)[-1].summary == "record sealed"
