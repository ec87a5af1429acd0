"""The job in docs/guides/ci.md, with the real Claude Code."""

import json

from crenel.engine.config.project_file import ProjectFile
from support.ci_job import API_KEY, CiJob
from support.model_server import ModelServer
from support.real_agents import CONCLUSION, OFFLINE, ON_REQUEST, REAL_AGENTS

pytestmark = [*ON_REQUEST, OFFLINE]

HOST = "api.anthropic.com"


def test_the_job_passes(agents_folder, bubblewrap, tmp_path, workspace, origin_authority, site):
    job = CiJob(tmp_path, workspace)
    (tmp_path / "programs/claude").symlink_to((agents_folder / "bin/claude").resolve())
    settings = {
        "add_hosts": [f"{HOST}:127.0.0.1", "a.test:127.0.0.1"],
        "policy": [f'net allow_http "{site.destination}"'],
        "env": {"IS_SANDBOX": "1"},  # Without it, Claude Code does not skip its prompts for root.
    }
    (workspace / "agent.yaml").write_text(json.dumps(settings))
    job.context["vars.CRENEL_TRUST"] = ProjectFile.read(workspace).digest
    script = REAL_AGENTS["claude"].script(workspace, site.url())
    with ModelServer(origin_authority, script, hosts=[HOST], port=443) as model:
        agent, post = job.run()
    assert (agent.returncode, post.returncode) == (0, 0), agent.stdout + agent.stderr + post.stderr
    assert API_KEY in model.headers[-1].values() and CONCLUSION in job.comment.read_text()
    assert "+    return 42" in (job.artifact / "changes.patch").read_text()
