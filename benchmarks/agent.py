"""Claude Code's 50-step task against the scripted model, in a sandbox and outside."""

import os
import shutil
import time
from functools import partial
from pathlib import Path

from support import real_agents
from support.fixtures import CRENEL
from support.model_server import HOST, ModelServer, Reply

from . import report
from .checkpoints import make_tree
from .offline import offline
from .scene import scene
from .timing import in_turns, output, timed

ROUNDS, STEPS, FILES = 5, 50, 1000
# Seconds for each reply in a last round, which shows how much of the cost a model's own time hides.
SLOW_REPLY = 0.5
AGENT = real_agents.REAL_AGENTS["claude"]
# Otherwise it keeps trying to reach its maker.
QUIET = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"
SECRET = "made-up-9f8e7d6c5b4a39281706f5e4"
GIT = "git -c user.name=Test -c user.email=test@example.test"


def task(_):
    """Claude Code reads, edits and runs commands for 50 steps; the model answers at once"""
    folder = real_agents.FOLDER and Path(real_agents.FOLDER).resolve()
    if not (folder and (folder / "bin/claude").exists()):
        report.missing("Claude Code", "set CRENEL_TEST_AGENTS as for tests/e2e/agents")
        return report.ratio({}, "outside", at_most=1.05)
    taken, slow = offline(_measure, folder)
    report.table(taken)
    added = taken["ms for a step"]["crenel"] - taken["ms for a step"]["outside"]
    report.figures("ms", {"added to each step": added})
    report.ratio(taken["CPU ms"], "outside", what="in CPU time")
    report.figures(f"ms, with {SLOW_REPLY} s for each reply", slow["ms"])
    report.ratio(slow["ms"], "outside", what="slow replies")
    return report.ratio(taken["ms"], "outside", at_most=1.05)


def _measure(agents):
    with scene() as fresh:
        _make_project()
        script = _Script(Path.cwd())
        model = ModelServer(fresh.authority, script, hosts=(HOST, "localhost"))
        fresh.stack.enter_context(model).flags.remove("--add-host=localhost:127.0.0.1")
        fresh.configure(f"upstream_ca: {fresh.authority.path}\n")
        grant = ["grant", AGENT.grant, "--no-keyring", f"--host={model.destination}"]
        output([*CRENEL, *grant], input=real_agents.KEY)
        inside = [*CRENEL, "run", "--backend=bubblewrap", f"--env={QUIET}"]
        inside += AGENT.run_arguments(agents, model)
        (home := fresh.folder / "user").mkdir()
        outside = ["env", "-i", QUIET, f"HOME={home}", f"PATH={agents}/bin:/usr/bin:/bin"]
        outside += [f"ANTHROPIC_BASE_URL=https://localhost:{model.port}"]
        outside += [f"ANTHROPIC_API_KEY={real_agents.KEY}", f"SHELL={shutil.which('bash')}"]
        outside += [f"NODE_EXTRA_CA_CERTS={fresh.authority.path}"]
        outside += [*AGENT.command.split(), real_agents.TASK]
        commands = {"outside": outside, "crenel": inside}
        subjects = {name: partial(_do_task, it, script, model) for name, it in commands.items()}
        taken = in_turns(subjects, ROUNDS)
        script.delay = SLOW_REPLY
        slow = in_turns(subjects, 1, warm_up=False)
        if SECRET in (sent := str(model.requests[-1])) or "DATABASE_PASSWORD" not in sent:
            raise SystemExit("the model should have been sent the .env file without its secret")
        if (steps := output([*CRENEL, "diff", "--steps"])).count("Edit") != STEPS // 5:
            raise SystemExit(f"each edit should be a step:\n{steps}")
        return taken, slow


def _do_task(command, script, model):
    output(["git", "reset", "--quiet", "--hard", "start"])
    script.times.clear()
    model.requests.clear()
    taken = timed(command)
    if (commits := output(["git", "rev-list", "--count", "start.."])) != f"{STEPS // 10}\n":
        raise SystemExit(f"the task was not done: {commits} commits, {len(script.times)} requests")
    step = (script.times[-1] - script.times[0]) * 1000 / STEPS
    return {
        "ms": taken["ms"],
        "CPU ms": taken["CPU ms"],
        "ms for a step": step,
        "ms before and after the steps": taken["ms"] - step * STEPS,
    }


class _Script:
    """Has the agent search, read, edit, test, and then review or commit, ten times over."""

    def __init__(self, project):
        self.times, self._steps, self.delay = [], [], 0
        for number in range(STEPS // 5):
            path = f"{project}/src/part{number}.py"
            old, new = "return 41  # the answer", "return 42  # the answer"
            test = f"python3 -B -c 'import src.part{number} as part; assert part.answer() == 42'"
            review = "git status --short && git diff && cat .env"
            self._steps += [
                ("Bash", {"command": f"grep -rn 'def answer' src | grep part{number}"}),
                ("Read", {"file_path": path}),
                ("Edit", {"file_path": path, "old_string": old, "new_string": new}),
                ("Bash", {"command": test}),
                ("Bash", {"command": f"{GIT} commit -am 'Fix {number}'" if number % 2 else review}),
            ]

    def __call__(self, request):
        if AGENT.is_aside(request):
            return Reply(text="Fix the answers", model=None)
        calls = self._steps[len(self.times) :][:1]
        self.times.append(time.perf_counter())
        time.sleep(self.delay)
        return Reply(calls, "I will take the next step now, and then check it.", model=None)


def _make_project():
    make_tree(Path("data"), FILES)
    os.mkdir("src")
    for number in range(STEPS // 5):
        functions = (f"def scale_{n}(value):\n    return value * {n}\n\n\n" for n in range(200))
        answer = "def answer():\n    return 41  # the answer\n"
        Path(f"src/part{number}.py").write_text("".join(functions) + answer)
    Path(".env").write_text(f"DATABASE_PASSWORD={SECRET}\n")
    Path(".gitignore").write_text(".env\n")
    for words in ("init --quiet", "add .", "commit --quiet --message=Start", "tag start"):
        output([*GIT.split(), *words.split()])
