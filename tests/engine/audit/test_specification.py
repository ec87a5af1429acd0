"""The format is what its specification says, and what earlier releases stored still verifies."""

import json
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
from crenel.engine.record import conversation, runs
from crenel.engine.record.chain import format
from support import forgery, records
from support.audit import bundle_of, cut_back, replace_in, sql, varied_run

HERE = Path(__file__).parent
VERIFIER = HERE / "independent_verifier.py"
WITHOUT_CRENEL = (
    "import runpy, sys; sys.modules['crenel'] = None; del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
SIGNERS = {
    1: "sha256:fdadda68f32410a3d720f17e6db810fbcb4c452705de1ed0027142076790a38b",
    2: "sha256:2e74ed40d03b435cf9586b68179e61528dd72235132623ae327edc5dc6d4973f",
}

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
    specification = (HERE.parents[2] / "docs/reference/audit-format.md").read_text()
    assert all(f"{table};" in specification for table in format.TABLES)


def stored(version, tmp_path):
    """Copies a format's test vectors. They are never made again: a new format gets its own."""
    source = HERE / f"format-{version}"
    head = json.loads((source / "bundle.json").read_bytes())["crenel_audit"]
    return shutil.copytree(source, tmp_path / f"run_{head['run']}"), f"ed25519:{head['public_key']}"


@pytest.mark.filterwarnings("ignore:unclosed database")
@pytest.mark.parametrize("version", SIGNERS)
def test_the_runs_and_bundles_of_every_format_still_verify(version, tmp_path):
    roots, (folder, key) = TrustRoots([SIGNERS[version]]), stored(version, tmp_path)
    assert verify_run(folder, roots=roots).verdict == "intact"
    assert entries.page(folder)[-1].summary == "record sealed"
    assert entries.detail(folder, 1).problem is None
    export_run(folder, tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (folder / "bundle.json").read_bytes()
    for bundle in (folder / "bundle.json", *folder.glob("hashes.json")):
        assert verify_bundle(bundle, roots=roots).verdict == "intact"
        assert verdict(bundle, key) == verdict(folder, key) == 0


@pytest.mark.filterwarnings("ignore:unclosed database")
def test_a_run_cannot_be_passed_off_as_format_1_to_drop_its_conversation(key, tmp_path):
    recorder = records.start_run()
    recorder.checkpoint()
    records.say(recorder, "assistant", "I deleted one flaky test")
    records.crash(recorder)
    folder, bundle = recorder.folder, tmp_path / "bundle.json"
    assert export_run(folder, bundle).verdict == "unsealed"
    replace_in(bundle, b'"version":2', b'"version":1')
    assert verify_bundle(bundle).exit_code == verdict(bundle, key) == 1

    replace_in(folder / "metadata.json", b'"format": 2', b'"format": 1')
    assert "says format 1" in verify_run(folder).problem.message
    assert verdict(folder, key) == 1

    cut_back(folder, 2)
    (folder / "conversation.jsonl").unlink()
    sql(folder, "PRAGMA user_version = 1")
    assert verify_run(folder).exit_code == verdict(folder, key) == 1


@pytest.mark.filterwarnings("ignore:unclosed database")
def test_a_conversation_that_is_added_to_a_run_of_format_1_is_tampering(tmp_path):
    folder, key = stored(1, tmp_path)
    shutil.copy(HERE / "format-2/conversation.jsonl", folder)
    assert "conversation.jsonl was added" in verify_run(folder).problem.message
    assert verdict(folder, key) == 1
    assert not list(conversation.messages(runs.load(folder)))
    assert not entries.page(folder, entries.Filter(text="flaky"))


def test_a_bundle_of_hashes_holds_nothing_of_the_conversation(tmp_path):
    folder, _ = stored(2, tmp_path)
    export_run(folder, path := tmp_path / "hashes.json", hashes_only=True)
    for word in (b"flaky", b"tests pass", b"Bash", b"make test", b"assistant"):
        assert word in (folder / "bundle.json").read_bytes()
        assert word not in path.read_bytes()
