"""No live log is contacted: uploads go to a stand-in, and real proofs come from stored files."""

import copy
import os
import sys
from hashlib import sha256
from pathlib import Path

import orjson
import pytest

from crenel.app.cli import dispatch
from crenel.engine.audit import rekor_proofs
from crenel.engine.audit.bundle import verify_bundle
from crenel.engine.audit.report import DamagedRecord
from crenel.engine.audit.verify import TrustRoots, verify_run
from crenel.engine.record.chain import format, signing_key
from support import records
from support.audit import cut_back, replace_in, rewrite
from support.rekor_log import running_log

pytest.importorskip("sigstore", reason="needs the rekor extra")

VECTORS = Path(
    os.environ.get("CRENEL_REKOR_VECTORS") or Path(__file__).parents[4] / "shared/vectors/rekor"
)
STAGING_ROOT = VECTORS / "staging_trusted_root.json"
REAL = {
    "bundle_v3.txt": ".sigstore",
    "staging-rekor-v2.txt": ".sigstore.json",
    "a.dsse.staging-rekor-v2.txt": ".sigstore.json",
}
needs_vectors = pytest.mark.skipif(
    not VECTORS.is_dir(), reason="set CRENEL_REKOR_VECTORS to sigstore-python's test assets"
)


@pytest.fixture
def log():
    with running_log() as log:
        yield log


@pytest.fixture
def root(log, tmp_path):
    (tmp_path / "root.json").write_text(log.trusted_root())
    return tmp_path / "root.json"


@pytest.fixture
def folder():
    return records.sample_run().folder


@pytest.fixture
def enter(log, root):
    def run(*options):
        return dispatch(["audit", "--rekor", log.url, "--rekor-root", *map(str, (root, *options))])

    return run


def real_proof(name):
    bundle = orjson.loads((VECTORS / f"{name}{REAL[name]}").read_bytes())
    return bundle["verificationMaterial"]["tlogEntries"][0]


def corruptions(proof):
    """`proof` with each element that the log vouches for changed in turn."""
    inclusion = ("inclusionProof",)
    places = [(*inclusion, "hashes", at) for at in range(len(proof["inclusionProof"]["hashes"]))]
    places += [(*inclusion, name) for name in ("rootHash", "logIndex", "treeSize")]
    places += [(*inclusion, "checkpoint", "envelope"), ("canonicalizedBody",)]
    if "inclusionPromise" in proof:
        places += [("inclusionPromise", "signedEntryTimestamp"), ("integratedTime",), ("logIndex",)]
    for *path, last in places:
        holder = changed = copy.deepcopy(proof)
        for step in path:
            holder = holder[step]
        text = holder[last]
        # The middle of a checkpoint may be the label of its signature, which is not signed.
        at = 0 if last == "envelope" else len(text) // 2
        holder[last] = f"{text[:at]}{'2' if text[at] == '1' else '1'}{text[at + 1 :]}"
        yield changed


@needs_vectors
@pytest.mark.parametrize("name", REAL)
def test_real_proofs_verify_and_no_corruption_of_them_does(name):
    from crenel.engine.audit import rekor_client

    assert rekor_client.check(real_proof(name), STAGING_ROOT) is None
    for changed in corruptions(real_proof(name)):
        with pytest.raises(DamagedRecord):
            rekor_client.check(changed, STAGING_ROOT)


@needs_vectors
@pytest.mark.parametrize(
    ("name", "index", "time"),
    [("bundle_v3.txt", 25915956, "2024-04-02T19:19:09.000Z"), ("staging-rekor-v2.txt", 645, None)],
)
def test_a_real_proof_is_of_its_own_file_alone(name, index, time):
    proof, artifact = real_proof(name), (VECTORS / name).read_bytes()
    witness = rekor_proofs.witness(proof, artifact, STAGING_ROOT)
    assert (witness.index, witness.time, witness.unchecked) == (index, time, None)
    assert "not in the trusted root" in rekor_proofs.witness(proof, artifact, None).unchecked
    with pytest.raises(DamagedRecord, match="another seal"):
        rekor_proofs.witness(proof, artifact + b"\n", STAGING_ROOT)


@pytest.mark.parametrize(("api", "index"), [(1, 1006), (2, 6)])
def test_the_proof_is_stored_carried_and_checked(api, index, folder, enter, root, tmp_path, capsys):
    signed = [(folder / name).read_bytes() for name in (*format.FILES, "logs.db")]
    bundle = tmp_path / "bundle.json"
    assert enter("--rekor-api", api, "--export", bundle, "--hashes-only") == 0
    assert f"[ok] The seal is entry {index} of rekor.test" in capsys.readouterr().out
    assert [(folder / name).read_bytes() for name in (*format.FILES, "logs.db")] == signed
    report = verify_bundle(bundle, roots=TrustRoots(rekor_root=root))
    assert (report.verdict, report.witnesses[0].unchecked) == ("intact", None)
    for changed in corruptions(rekor_proofs.read(folder)[0]):
        (folder / "rekor.json").write_bytes(orjson.dumps([changed]))
        assert verify_run(folder, roots=TrustRoots(rekor_root=root)).problem.part == "rekor"


def test_only_a_hash_is_sent_and_a_repeat_adds_nothing(folder, enter, log):
    assert [enter(), enter()] == [0, 0]
    assert (len(log.leaves), len(rekor_proofs.read(folder))) == (7, 1)
    report = verify_run(folder)
    assert sha256(report.seal.encode()).hexdigest().encode() in log.requests[0]
    assert report.run_id.encode() not in log.requests[0]


@pytest.mark.parametrize("api", [1, 2])
def test_a_retry_succeeds_after_an_answer_was_lost(api, folder, enter, log):
    log.answer = (400, {"code": 400, "message": "lost"})
    assert enter("--rekor-api", api) == 2
    log.answer = None
    (log.post_v1 if api == 1 else log.post_v2)(orjson.loads(log.requests[0]))
    assert enter("--rekor-api", api) == 0
    assert len(rekor_proofs.read(folder)) == 1


def test_a_log_that_is_not_in_the_root_is_said_to_be_unchecked(folder, enter, capsys):
    enter()
    assert dispatch(["audit"]) == 0
    assert "was not checked: the log is not in the trusted root" in capsys.readouterr().out


def test_the_proof_exposes_a_rewrite_by_the_keys_owner(folder, enter):
    enter()
    replace_in(folder / "network.jsonl", b"/admin", b"/other")
    rewrite(folder, signing_key.signing_key())
    assert "another seal" in verify_run(folder).problem.message


def test_the_proof_exposes_a_cut(folder, enter):
    enter()
    cut_back(folder, 1)
    assert "a seal that the record has lost" in verify_run(folder).problem.message


@pytest.mark.parametrize(
    "content", [b"", b"{}", b"[1]", b"[{}]", b'[{"canonicalizedBody":"e30="}]']
)
def test_a_malformed_proof_gets_a_verdict(content, folder):
    (folder / "rekor.json").write_bytes(content)
    assert verify_run(folder).problem.part == "rekor"


def test_a_proof_that_cannot_be_written_out_gets_a_verdict(folder, enter, tmp_path):
    enter()
    huge = [proof | {"logIndex": "9" * 30} for proof in rekor_proofs.read(folder)]
    for content in (orjson.dumps(huge), b"[" * 500 + b"]" * 500):
        (folder / "rekor.json").write_bytes(content)
        assert dispatch(["audit", "--export", str(tmp_path / "bundle"), "--output=json"]) == 1


def test_an_unsealed_or_tampered_run_is_not_entered(folder, enter, log):
    cut_back(folder, 1)
    assert enter() == 3
    (folder / "logs.jsonl").unlink()
    assert enter() == 1
    assert log.requests == []


@pytest.mark.parametrize(
    "answer", [(400, {"code": 400, "message": "no"}), (404, "?"), (201, {}), (201, []), (201, 7)]
)
@pytest.mark.parametrize("api", [1, 2])
def test_a_bad_answer_is_an_error_and_stores_nothing(answer, api, folder, enter, log, capsys):
    log.answer = answer
    assert enter("--rekor-api", api) == 2
    assert log.url in capsys.readouterr().err
    assert not (folder / "rekor.json").exists()


def test_a_proof_of_something_else_is_not_stored(enter, log, capsys):
    records.sample_run(age=60)
    enter()
    log.answer = (201, log.get_v1(sha256(b"\0" + log.leaves[-1]).hexdigest()))
    folder = records.sample_run().folder
    assert enter() == 2
    assert "bad answer" in capsys.readouterr().err
    assert not (folder / "rekor.json").exists()


def test_a_bad_root_is_refused_before_anything_is_sent(folder, enter, log, root, capsys):
    root.write_text("{}")
    assert enter() == 2
    assert "not a Sigstore trusted root" in capsys.readouterr().err
    assert log.requests == []


def test_without_the_extra_the_install_command_is_named(folder, enter, monkeypatch, capsys):
    enter()
    monkeypatch.setitem(sys.modules, "sigstore", None)
    for command, code in ((enter, 2), (lambda: dispatch(["audit"]), 0)):
        capsys.readouterr()
        assert command() == code
        assert "install --force '.[rekor]'" in "".join(capsys.readouterr())
