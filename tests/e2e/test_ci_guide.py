"""The job in docs/guides/ci.md, with a script in the agent's place and a scripted model."""

import json
import re
import subprocess

import pytest

from crenel.engine.config.project_file import ProjectFile
from crenel.engine.control import summary, summary_file
from support.backends import need
from support.ci_job import API_KEY, GUIDE, CiJob
from support.model_server import ModelServer, Reply

SUMMARY_PAGE = GUIDE.parents[1] / "reference/record-format.md"
ASKED = {"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": "Fix the tests"}]}


@pytest.fixture
def job(bubblewrap, tmp_path, workspace):
    need("jq", "openssl")
    return CiJob(tmp_path, workspace)


def test_the_job_fails_on_a_block_and_still_keeps_and_posts_all(job, crenel, workspace, tmp_path):
    job.add_program(
        "claude",
        f"""curl -s "$ANTHROPIC_BASE_URL/v1/messages" -d '{json.dumps(ASKED)}'
        echo 42 >answer; curl -s http://other.test""",
    )
    with ModelServer(None, lambda _: Reply(text="The tests pass now.", model=None)) as model:
        settings = {
            "env": {"ANTHROPIC_BASE_URL": model.url},
            "add_hosts": ["model.test:127.0.0.1"],
            "policy": [f'net allow_http "{model.destination}"'],
        }
        (workspace / "agent.yaml").write_text(json.dumps(settings))
        job.context["vars.CRENEL_TRUST"] = ProjectFile.read(workspace).digest
        agent, post = job.run()
    assert (agent.returncode, post.returncode) == (123, 0), agent.stderr + post.stderr

    found = json.loads((job.artifact / "summary.json").read_bytes())
    assert (found["blocks"]["network"], found["changes"]["created"]) == (1, 1)
    assert found["cost"]["cost_usd"] > 0 and found["budget"]["limit_usd"] == 5
    for text in ("123 (--fail-on-block)", "The tests pass now.", "other.test", "answer", "INTACT"):
        assert text in job.comment.read_text()
    assert "+42" in (job.artifact / "changes.patch").read_text()
    assert not (workspace / "answer").exists()
    assert not any(API_KEY in file.read_text() for file in job.artifact.iterdir())

    key = job.context["secrets.CRENEL_SIGNING_KEY"].encode()
    public = subprocess.check_output(["openssl", "pkey", "-pubout"], input=key)
    (signer := tmp_path / "signer.pub").write_bytes(public)
    assert crenel("audit", "verify", job.artifact / "proof.json", "--key", signer).returncode == 0


def test_a_changed_agent_yaml_runs_nothing(job, workspace):
    (workspace / "agent.yaml").write_text("unlisted: allow")
    agent, post = job.run()
    assert (agent.returncode, post.returncode) == (125, 0) and not job.comment.exists()
    assert "not the version that --trust names" in (job.artifact / "summary.json").read_text()


def test_the_reference_lists_every_field_of_the_summary():
    table = SUMMARY_PAGE.read_text().partition("## The summary")[2]
    rows = re.findall(r"^\| (`.*?) \|", table, re.M)
    fields = summary_file.document(summary.empty(None), 0, "command")
    assert set(re.findall(r"\w+", " ".join(rows))) == fields.keys()
