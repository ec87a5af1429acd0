"""A home that the first release wrote opens whole. Its files are never made again.

It was written in the folder /srv/shop, with a made-up token and a signing key that is not kept.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).with_name("version-1")
SIGNER = "ed25519:54b80f4332598613b68b3532fbc103b1669d2ff8015630987679153d58c22458"


@pytest.fixture(autouse=True)
def old_home(crenel_home, workspace, crenel):
    """Copies the home, and gives what it holds of /srv/shop the names of this test's workspace."""
    shutil.copytree(STORED / "home", crenel_home)
    for path in (crenel_home, *crenel_home.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    shutil.copy(STORED / "agent.yaml", workspace)
    (project,), (trust,) = crenel_home.glob("projects/*"), crenel_home.glob("trust/*")
    project.rename(project.with_name(hashlib.sha256(bytes(workspace / ".git")).hexdigest()[:32]))
    trust.rename(trust.with_name(hashlib.sha256(bytes(workspace)).hexdigest()))
    assert crenel("audit", "trust", SIGNER).returncode == 0


def objects(result):
    assert result.returncode == 0, result.stderr
    return [*map(json.loads, result.stdout.splitlines())]


def test_runs_are_listed_read_and_verified(crenel):
    listed = objects(crenel("list", "--all", "--output=json"))
    assert [(run["name"], run["exit_code"]) for run in listed] == [("second", 143), ("first", 3)]
    assert crenel("logs", "first").stdout.endswith("hello\n")
    assert "created notes.txt" in crenel("logs", "show", "first").stdout
    assert "GET a.test:4318/page" in crenel("trace", "first").stdout
    assert crenel("wait", "second").returncode == 143
    assert [crenel("audit", name).returncode for name in ("first", "second")] == [0, 0]
    assert len(objects(crenel("status", "--output=json"))[0]["kept"]) == 1


def test_a_run_from_before_checkpoints_says_that_it_has_none(crenel):
    result = crenel("undo", "first", "-y")
    assert result.returncode == 2 and "has no checkpoints" in result.stderr


def test_the_bundle_verifies(crenel):
    assert crenel("audit", "verify", STORED / "bundle.json").returncode == 0


def test_what_was_shipped_is_not_sent_again(crenel):
    result = crenel("export", "first", "--otlp", "http://127.0.0.1:4318")
    assert result.returncode == 0 and "0 spans" in result.stderr, result.stderr


def test_the_grant_the_trust_and_the_remembered_rules_hold(crenel, bubblewrap, crenel_home):
    script = "echo $TRACKER_TOKEN"
    result = crenel("run", *bubblewrap, "--grant=tracker", "--", "sh", "-c", script)
    assert result.stdout == "crenel_placeholder_tracker_7ae4495c83dd7323b71c\n", result.stderr
    rules = crenel("policy", "show").stdout
    assert all(
        rule in rules for rule in ('allow_http "docs.test"', 'deny "ads.test"', "a.test:4318")
    )
