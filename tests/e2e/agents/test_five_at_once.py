"""Five real agents work on one repository at once, and their work is applied from the dashboard."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

from e2e.agents.test_first_start import ANTHROPIC, STARTS

from support.backends import need
from support.fixtures import CRENEL, eventually
from support.model_server import ModelServer, Reply
from support.real_agents import KEY, OFFLINE, ON_REQUEST, REAL_AGENTS, codex_shell, is_aside
from support.repositories import git
from support.tmux import Tmux

pytestmark = [*ON_REQUEST, OFFLINE]

NAMES = ("one", "two", "three", "four")
SOURCE = "\n\n".join(f"def {name}():\n    return 'no {name}'\n" for name in NAMES)
TESTS = """\
import unittest

import counting


class Counting(unittest.TestCase):
    def test_all(self):
        found = counting.one(), counting.two(), counting.three(), counting.four()
        self.assertEqual(found, (1, 2, 3, 4))
"""
# Each agent's function, the value that it gives it, and its tool call for a command.
WORK = {
    "claude": ("one", 1, lambda line: ("Bash", {"command": line})),
    "opencode": ("two", 2, lambda line: ("bash", {"command": line})),
    "codex": ("three", 3, codex_shell),
    "gemini": ("four", 4, lambda line: ("run_shell_command", {"command": line})),
    "copilot": ("four", 44, lambda line: ("bash", {"command": line, "description": "Mend it"})),
}
INTERACTIVE = {
    "claude": ["--permission-mode=default", "--allowedTools=Bash", "--", "{task}"],
    "opencode": ["--model=anthropic/claude-sonnet-4-5", "--prompt={task}"],
}
HEADLESS = [name for name in WORK if name not in INTERACTIVE]


def task_of(agent):
    return "Make {}() return {}".format(*WORK[agent])


def script(agents):
    """Has each agent mend its function and commit, in one tool call."""
    left = {}
    for agent in agents:
        name, value, call = WORK[agent]
        edit = f"sed -i \"s/'no {name}'/{value}/\" counting.py"
        left[task_of(agent)] = call(f"{edit} && git commit -qam 'Mend {name}'")

    def reply(request):
        task = next((task for task in left if task in json.dumps(request)), None)
        if task and not is_aside(request):
            return Reply([left.pop(task)], model=None)
        return Reply(text="Mended. Shall I go on?", model=None)

    return reply


def states(dashboard):
    words = "working|waiting for you|waiting for approval|changes to review|applied"
    return dict(re.findall(rf"by-({'|'.join(WORK)})  .* ({words}) ", dashboard.text()))


def test_four_are_applied_and_the_fifth_reports_its_conflict(
    crenel, agents_folder, origin_authority, workspace, tmp_path, monkeypatch
):
    need("tmux")
    monkeypatch.setenv("PATH", f"{agents_folder}/bin:{os.environ['PATH']}")
    files = {"counting.py": SOURCE, "test_counting.py": TESTS, "NOTES": "mine\n"}
    for name, text in files.items():
        (workspace / name).write_text(text)
    git("init", "-q", "--initial-branch=main", cwd=workspace)
    git("config", "user.name", "Test", cwd=workspace)
    git("config", "user.email", "test@a.test", cwd=workspace)
    git("add", ".", cwd=workspace)
    git("commit", "-qm", "Begin", cwd=workspace)

    with ExitStack() as stack:
        stack.callback(crenel, "stop", "--all")
        held = {
            name: stack.enter_context(
                ModelServer(origin_authority, script([name]), websocket=False)
            )
            for name in HEADLESS
        }
        hosts = [f"--host={model.destination}" for model in held.values()]
        for grant in (["anthropic"], ["openai", *hosts], ["gemini", *hosts]):
            assert crenel("grant", *grant, "--no-keyring", input=KEY).returncode == 0
        for name, model in held.items():
            model.before_last.clear()
            arguments = REAL_AGENTS[name].run_arguments(agents_folder, model, task_of(name))
            started = crenel("run", "-d", "--isolate", f"--name=by-{name}", *arguments)
            assert started.returncode == 0, started.stderr
        stack.enter_context(
            ModelServer(origin_authority, script(INTERACTIVE), hosts=ANTHROPIC, port=443)
        )
        for name, arguments in INTERACTIVE.items():
            flags = [f"--name=by-{name}", *(f"--add-host={host}:127.0.0.1" for host in ANTHROPIC)]
            words = [word.format(task=task_of(name)) for word in arguments]
            command = [*CRENEL, "run", "--isolate", *flags, "--", name, *words]
            terminal = stack.enter_context(Tmux(tmp_path / name, command, workspace))
            if dialog := STARTS[name].dialog:
                terminal.answer(dialog, *STARTS[name].keys)
            terminal.expect("Shall I go on?")
        (workspace / "NOTES").write_text("mine, edited meanwhile\n")

        dashboard = stack.enter_context(Tmux(tmp_path / "dashboard", CRENEL, workspace))
        stack.callback(lambda: print(dashboard.text()))
        waiting = dict.fromkeys(INTERACTIVE, "waiting for you")
        eventually(lambda: all(model.requests for model in held.values()))
        eventually(lambda: states(dashboard) == waiting | dict.fromkeys(HEADLESS, "working"))
        print(dashboard.text())
        for model in held.values():
            model.before_last.set()
        ended = dict.fromkeys(HEADLESS, "changes to review")
        eventually(lambda: states(dashboard) == waiting | ended, 120)
        assert (workspace / "counting.py").read_text() == SOURCE

        for name in WORK:
            dashboard.answer("", "1", "/", "C-u", f"by-{name}", "Enter", "g", "Y")
            dashboard.expect(f"Apply by-{name} to")
            if name != "copilot":
                dashboard.answer("do it", "y")
                dashboard.expect(f"Applied by-{name}")
        dashboard.expect("put it on a branch")
        assert re.search(r"(?i)conflict.*\n.*counting\.py", dashboard.text())

    subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=workspace, check=True)
    subjects = git("log", "--format=%s", cwd=workspace).splitlines()
    assert subjects == [*(f"Mend {name}" for name in reversed(NAMES)), "Begin"]
    assert git("status", "--short", cwd=workspace) == " M NOTES\n"
