"""A real agent works in a pod, and continues its session in another."""

import json

import pytest

from support.backends import make_skeleton
from support.checkpoints import steps
from support.cluster.images import SYSTEM_FOLDERS
from support.fixtures import eventually
from support.model_server import ModelServer
from support.real_agents import CONCLUSION, KEY, NO_REAL_HOST, ON_REQUEST, REAL_AGENTS, TASK

pytestmark = ON_REQUEST


@pytest.fixture
def agent_image(cluster, engine, agents_folder):
    """An image that shows this machine's programs, and has Claude Code on its PATH."""
    folder = (agents_folder / "bin/claude").resolve().parent
    image = make_skeleton(engine, "crenel-test-agent", [f"ENV PATH={folder}:/usr/bin:/bin"])
    return cluster.load(engine, image, [*SYSTEM_FOLDERS, str(folder)])


def test_claude_code_asks_for_a_host_resumes_in_a_new_pod_and_has_its_work_applied(
    crenel, kubernetes, agent_image, origin_authority, site, workspace
):
    agent = REAL_AGENTS["claude"]
    with ModelServer(origin_authority, agent.script(workspace, site.url("/report"))) as model:
        crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        flags = [kubernetes[0], f"--image={agent_image}", *model.flags, *site.known, NO_REAL_HOST]
        flags += [f"--grant={agent.grant}", f"--env=ANTHROPIC_BASE_URL={model.url}"]
        command = ["--unlisted=ask", "--name=job", "--", *agent.command.split(), TASK]
        assert crenel("run", "-d", *flags, *command, timeout=300).returncode == 0
        eventually(lambda: site.destination in crenel("pending").stdout, 200)
        crenel("approve", "job", site.destination)
        assert crenel("wait", "job", timeout=200).returncode == 0
        assert len(site.requests) == 1 and CONCLUSION in crenel("transcript", "job").stdout
        (edit,) = (labels for labels, files in steps() if "app.py" in files)
        assert len(edit) == 1 and "return 41" in (workspace / "app.py").read_text()

        model.requests.clear()
        resumed = crenel("resume", "job", timeout=300)
        assert resumed.returncode == 0, resumed.stderr
        turn = json.dumps([each for each in model.requests if not agent.is_aside(each)][-1])
        assert TASK in turn and CONCLUSION in turn
    assert crenel("apply", "job", "-y").returncode == 0
    assert "return 42" in (workspace / "app.py").read_text()
    assert crenel("audit", "job").returncode == 0
