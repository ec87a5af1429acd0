import json
import shutil
import stat
import subprocess
import tracemalloc
from hashlib import sha256
from random import Random

import orjson
import pytest

from crenel.engine.audit import entries
from crenel.engine.audit.bundle import export_run, verify_bundle
from crenel.engine.audit.verify import verify_run
from crenel.engine.record.chain import format
from crenel.engine.util.errors import CrenelError
from support import records
from support.audit import bundle_of, replace_in, varied_run


@pytest.fixture
def folder():
    return varied_run(Random(0))


@pytest.fixture
def path(workspace):
    return workspace / "bundle.json"


def test_a_bundle_gives_the_runs_report_and_is_private(folder, path):
    assert export_run(folder, path) == verify_bundle(path) == verify_run(folder)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_jq_gets_every_file_back_and_may_reformat_the_bundle(folder, path):
    export_run(folder, path)
    for name in format.FILES:
        program = f'.entries[] | select(.file == "{name}") | .data'
        assert subprocess.check_output(["jq", "-j", program, path]) == (folder / name).read_bytes()
    path.write_bytes(subprocess.check_output(["jq", "--sort-keys", ".", path]))
    assert verify_bundle(path).verdict == "intact"


def test_the_order_and_spelling_of_the_json_do_not_matter(folder, path):
    bundle = dict(reversed(bundle_of(folder, path).items()))
    path.write_bytes(json.dumps(bundle, indent="\t").replace("\n", "\r\n").encode())
    assert verify_bundle(path).verdict == "intact"


def test_hashes_only_holds_no_output_and_no_way_to_guess_it(path):
    recorder = records.start_run()
    recorder.console("stdout", b"pin-four\n")
    recorder.flush()
    records.fill(recorder)
    recorder.close(0, "command")
    export_run(recorder.folder, path)
    private = [b"pin-four", b"Starting server", b"octo", b"/admin", b"curl/8", b"/home/agent"]
    assert all(text in path.read_bytes() for text in private)
    salt = orjson.loads(path.read_bytes())["crenel_audit"]["salt"]
    line = (recorder.folder / "logs.jsonl").read_bytes().splitlines(keepends=True)[0]
    private += [salt.encode(), *(sha256(text).hexdigest().encode() for text in (b"pin-four", line))]

    export_run(recorder.folder, path, hashes_only=True)
    assert [text for text in private if text in path.read_bytes()] == []
    report = verify_bundle(path)
    assert (report.verdict, report.hashes_only) == ("intact", True)


def test_a_changed_body_is_named_by_file_and_line(folder, path):
    export_run(folder, path)
    replace_in(path, b"octo", b"otto")
    problem = verify_bundle(path).problem
    assert (problem.file, problem.line) == ("network.jsonl", 1)


def test_one_entry_cannot_be_withheld_from_a_full_bundle(folder, path):
    hashes, full = bundle_of(folder, path, hashes_only=True), bundle_of(folder, path)
    full["entries"][3] = hashes["entries"][3]
    path.write_bytes(orjson.dumps(full))
    assert verify_bundle(path).problem.seq == 4


def test_a_running_run_exports_as_unsealed(path):
    recorder = records.start_run()
    records.fill(recorder)
    assert export_run(recorder.folder, path).verdict == verify_bundle(path).verdict == "unsealed"
    recorder.close(0, "command")


def test_a_tampered_run_leaves_an_earlier_bundle_as_it_is(folder, path):
    export_run(folder, path)
    replace_in(folder / "logs.jsonl", b"Starting", b"Stopping")
    assert export_run(folder, path).verdict == "tampered"
    assert verify_bundle(path).verdict == "intact"
    assert list(path.parent.iterdir()) == [path]


def test_a_link_at_the_target_is_not_followed(folder, path, tmp_path):
    (tmp_path / "precious").write_text("kept")
    path.symlink_to(tmp_path / "precious")
    export_run(folder, path)
    assert (tmp_path / "precious").read_text() == "kept"
    assert verify_bundle(path).verdict == "intact"


def test_bad_targets_are_refused(folder, workspace):
    for target in (workspace, workspace / "absent/bundle.json", folder / "metadata.json"):
        with pytest.raises(CrenelError, match="cannot write"):
            export_run(folder, target)
    assert verify_run(folder).verdict == "intact"


@pytest.mark.parametrize("content", [b"", b"\xff\0", b"[]", b"{}", b'{"crenel_audit":1}', b"hello"])
def test_what_is_not_a_bundle_is_refused(content, path):
    path.write_bytes(content)
    with pytest.raises(CrenelError, match="not an audit bundle"):
        verify_bundle(path)


def test_a_newer_bundle_asks_for_an_upgrade(folder, path):
    export_run(folder, path)
    replace_in(path, b'"version":2', b'"version":3')
    with pytest.raises(CrenelError, match="Upgrade Crenel"):
        verify_bundle(path)


def test_memory_stays_far_below_the_size_of_the_run(path):
    recorder = records.start_run()
    for _ in range(30):
        recorder.console("stdout", (b"x " * 500 + b"\n") * 1000)
    recorder.close(0, "command")
    tracemalloc.start()
    try:
        assert export_run(recorder.folder, path).verdict == verify_bundle(path).verdict == "intact"
        assert list(entries.scan(recorder.folder, entries.Filter(text="absent"))) == []
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4
