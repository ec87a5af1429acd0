"""A real agent's whole life, led from the dashboard's keys in a real terminal."""

import os

from e2e.agents.test_first_start import STARTS, script

from support.backends import need
from support.fixtures import CRENEL, eventually
from support.model_server import ModelServer
from support.real_agents import CONCLUSION, OFFLINE, ON_REQUEST, TASK
from support.repositories import git
from support.tmux import Tmux

pytestmark = [*ON_REQUEST, OFFLINE]


def test_start_preview_attach_apply_undo_and_resume(
    crenel, agents_folder, origin_authority, workspace, tmp_path, monkeypatch
):
    need("tmux")
    git("init", "-q", "--initial-branch=topic", cwd=workspace)
    start, made = STARTS["claude"], workspace / "made"
    monkeypatch.setenv("PATH", f"{agents_folder}/bin:{os.environ['PATH']}")
    assert crenel("grant", start.grant, "--no-keyring", input=start.secret).returncode == 0
    replies = script([("Bash", {"command": "echo 42 > made"})])
    hosts = " ".join(f"--add-host={host}:127.0.0.1" for host in start.hosts)
    with (
        ModelServer(origin_authority, replies, hosts=start.hosts, port=443),
        Tmux(tmp_path / "tmux", ["env", "-uCOLUMNS", "-uLINES", *CRENEL], workspace) as terminal,
    ):
        try:
            terminal.answer("no runs yet", "O")
            line = f" --backend=bubblewrap {hosts} -- claude --permission-mode=default"
            terminal.answer("--isolate", line, "Enter")
            terminal.expect("live · i attaches")
            terminal.answer(start.dialog, "i")
            eventually(lambda: "1 Runs" not in terminal.text().rpartition("detaches")[2])
            terminal.answer(start.dialog, *start.keys)
            terminal.answer("manual mode", TASK, "Enter", "C-]")
            terminal.expect("1 Runs")
            terminal.expect("Do you want to proceed")
            terminal.expect("waiting for you")
            terminal.press("i")
            eventually(lambda: "1 Runs" not in terminal.text())
            terminal.expect("Do you want to proceed")
            terminal.answer("", "Enter")
            terminal.answer(CONCLUSION, "C-]")
            terminal.expect("Y apply")
            assert not made.exists()

            terminal.answer("1 Runs", "x", "y", "Enter")
            terminal.expect("changes to review")
            terminal.answer("", "Y")
            terminal.expect("y ")
            terminal.answer("", "y")
            eventually(made.exists)
            terminal.expect("✓ applied")
            terminal.answer("", "U")
            terminal.expect("y do it")
            terminal.answer("", "y")
            eventually(lambda: not made.exists())
            terminal.expect("✓ undone")

            terminal.answer("", "C", "y", "Enter")
            terminal.answer("Started run", "8")
            terminal.expect("manual mode")
            terminal.expect(CONCLUSION)
        finally:
            print(terminal.text())
            crenel("stop", "--all")
