"""The changes view over real runs."""

import queue
import sys

import pytest

from support.backends import PYTHON_MOUNTS, need
from support.dashboards import dashboard
from support.model_server import ModelServer
from support.repositories import git
from support.steps import tree

AGENT = """
import json, subprocess, sys, urllib.request

messages = [{"role": "user", "content": "Work."}]
while True:
    body = json.dumps({"model": "m", "messages": messages}).encode()
    request = urllib.request.Request(sys.argv[1], body, {"Content-Type": "application/json"})
    content = json.load(urllib.request.urlopen(request))["content"]
    if content[-1]["type"] != "tool_use":
        break
    subprocess.run(content[-1]["input"]["command"], shell=True, check=True)
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "done"}
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
"""


@pytest.fixture
def agent(crenel, bubblewrap, origin_authority, workspace):
    """A live agent. Its model asks for each command that is put in `commands`, until None."""
    commands = queue.Queue()

    def script(_):
        return [("Bash", {"command": command})] if (command := commands.get()) else []

    (workspace / "greeting.txt").write_text("hello old world\n")
    (workspace / "notes.md").write_text("untracked\n")
    with ModelServer(origin_authority, script) as model:
        flags = ["-d", *bubblewrap, *PYTHON_MOUNTS, *model.flags]
        done = crenel("run", *flags, "--", sys.executable, "-c", AGENT, f"{model.url}/v1/messages")
        assert done.returncode == 0, done.stderr
        try:
            yield commands
        finally:
            commands.put(None)
            crenel("stop", done.stdout.strip())


async def test_each_tool_call_shows_its_diff_live_and_the_span_tree_leads_to_it(agent, workspace):
    async with dashboard(size=(120, 36)) as viewer:
        await viewer.press("6")
        await viewer.see("Nothing has changed so far")
        agent.put("sed -i s/old/new/ greeting.txt")
        await viewer.see("1 Bash: sed -i", "M greeting.txt", "-hello old world", "+hello new world")
        agent.put("ls")
        agent.put("rm notes.md")
        await viewer.see("2 Bash: rm notes.md", "-untracked", "following", without=["+hello"])
        agent.put(None)
        await viewer.press("2")
        await viewer.see("fs.step 2: 1 file", "fs.deleted notes.md", "run.exited")

        await viewer.press("3")
        await viewer.see("step 1 +1 -1", "step 2 -1")
        assert not any("step" in line for line in viewer.lines if "Bash: ls" in line)
        await viewer.click("tool Bash: sed")
        await viewer.press("enter")
        await viewer.see("Step 1", "+hello new world")

        await viewer.press("x")
        await viewer.see("Undo step 1", "revert  greeting.txt")
        await viewer.press("y")
        await viewer.see("Undone: 1 reverted", "undone +1 -1")
        assert (workspace / "greeting.txt").read_text() == "hello old world\n"
        assert not (workspace / "notes.md").exists()


async def test_an_undo_during_a_run_is_no_step_of_that_run(agent, workspace):
    async with dashboard(size=(120, 30)) as viewer:
        await viewer.press("6")
        agent.put("rm notes.md")
        await viewer.read("D notes.md")
        await viewer.press("x")
        await viewer.see("restore notes.md", "still live")
        await viewer.press("y")
        await viewer.see("Undone: 1 restored")
        agent.put("touch later")
        await viewer.see("2 Bash: touch later", "A later", without=["A notes.md", "outside"])
        await viewer.on_cursor("1 Bash: rm notes.md")
        assert (workspace / "notes.md").read_text() == "untracked\n"


async def test_the_whole_run_is_undone_and_redone_with_its_commit(crenel, bubblewrap, workspace):
    need("git")
    git("init", "-q", "-b", "main", cwd=workspace)
    git("commit", "-qm", "first", "--allow-empty", cwd=workspace)
    (workspace / "notes.md").write_text("untracked\n")
    (workspace / "node_modules").mkdir()

    def state():
        files = {path: found for path, found in tree(workspace).items() if "node_" not in path}
        return files, git("rev-parse", "main", cwd=workspace)

    before = state()
    script = """rm notes.md; echo 'all:' >Makefile; touch node_modules/x; git add Makefile
        git -c user.name=A -c user.email=a@a.test commit -qm second"""
    assert crenel("run", *bubblewrap, "--", "sh", "-ec", script).returncode == 0
    after = state()
    async with dashboard(size=(120, 36)) as viewer:
        await viewer.press("6", "v")
        moved = f"main: {before[1][:7]} → {after[1][:7]}"
        await viewer.see("The whole run", moved, "left out node_modules/", "tools may run this")
        await viewer.press("x")
        await viewer.see("remove  Makefile", "restore notes.md", "git     main", "no checkpoint")
        await viewer.press("y")
        await viewer.see("Undone", "undone +1")
        assert state() == before
        await viewer.press("X")
        await viewer.see("restore Makefile")
        await viewer.press("y")
        await viewer.see("Redone", without=["undone"])
        assert state() == after


async def test_a_run_without_changes_and_one_without_checkpoints_say_so(crenel, bubblewrap):
    crenel("run", *bubblewrap, "--", "true")
    crenel("run", *bubblewrap, "--no-checkpoints", "--", "touch", "file")
    async with dashboard() as viewer:
        await viewer.press("6", *"xXbv}>", "enter", "space")
        await viewer.see("This run has no checkpoints")
        await viewer.press("]")
        await viewer.see("This run left the workspace as it was")
