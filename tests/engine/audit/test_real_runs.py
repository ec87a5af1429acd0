"""Records that `crenel run` made in a real sandbox."""

import os
import runpy
import signal
from pathlib import Path
from random import Random

import orjson
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from crenel.app.cli import dispatch
from crenel.engine.audit import entries, trust
from crenel.engine.audit.verify import verify_run
from crenel.engine.record import runs
from support import forgery
from support.fixtures import eventually

independent = runpy.run_path(str(Path(__file__).with_name("independent_verifier.py")))["verdict"]


def test_a_real_run_verifies_and_no_change_to_it_does(sandboxed, site, workspace, tmp_path):
    (workspace / "noise").write_bytes(Random(0).randbytes(100_000))
    script = f"echo naïve 日本語 🏰; cat noise >&2; curl -s {site.url()}; printf 'no newline'"
    for _ in range(2):
        assert sandboxed(script, *site.allowed, errors="replace").returncode == 0
    folder, other = (run.folder for run in runs.all_runs())
    assert {"run", "console", "network"} <= {entry.type for entry in entries.page(folder)}
    binding = orjson.loads(entries.detail(folder, 1).payload)
    assert (binding["argv"][-1], "image" in binding) == (script, True)
    assert site.destination in str(binding["policy"])

    key, bundle = f"ed25519:{trust.own_public_key().hex()}", tmp_path / "bundle.json"
    for options in ([], ["--hashes-only"]):
        assert dispatch(["audit", folder.name, "-y", "--export", str(bundle), *options]) == 0
        assert dispatch(["audit", "verify", str(bundle)]) == 0
        assert independent(bundle, key) == 0
        assert ("container/wait" in bundle.read_text()) == (not options)

    honest = {path: path.read_bytes() for path in folder.iterdir()}
    for seed, change in enumerate(forgery.RUN_CHANGES * 5):
        change(Random(seed), folder, other)
        assert dispatch(["audit", folder.name]) != 0, f"{change.__name__}, seed {seed}"
        for path, content in honest.items():
            path.write_bytes(content)
    assert dispatch(["audit", folder.name]) == 0


def test_a_run_whose_supervisor_is_killed_verifies_as_unsealed(sandboxed, crenel):
    run = runs.find(sandboxed("echo started; sleep 120", "-d").stdout.strip())
    try:
        console = entries.Filter(types=("console",))
        [entry] = eventually(lambda: entries.page(run.folder, console))
        eventually(lambda: verify_run(run.folder).signed_seq >= entry.seq)
        assert "still running" in crenel("audit", run.id).stdout
    finally:
        os.kill(run.metadata["pid"], signal.SIGKILL)
    eventually(lambda: not runs.is_alive(run.folder))
    report = verify_run(run.folder)
    assert (report.verdict, report.running) == ("unsealed", False)
    assert report.signed_seq >= entry.seq


def test_a_key_from_the_environment_signs_and_stays_outside(sandboxed, crenel, monkeypatch):
    key, form = Ed25519PrivateKey.generate(), serialization.PrivateFormat.PKCS8
    pem = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
    monkeypatch.setenv("CRENEL_SIGNING_KEY", pem)
    inside = sandboxed("env").stdout
    assert "PATH=" in inside
    assert pem.splitlines()[1] not in inside
    assert crenel("audit").returncode == 0
    monkeypatch.delenv("CRENEL_SIGNING_KEY")
    public = f"ed25519:{key.public_key().public_bytes_raw().hex()}"
    assert [crenel("audit", *options).returncode for options in ([], ["--key", public])] == [4, 0]
