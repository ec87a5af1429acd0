"""The commands and panes that review an agent's work, on real runs of three sizes."""

import shutil
from functools import partial
from pathlib import Path

from support import tool_agent
from support.fixtures import CRENEL
from support.model_server import ModelServer, Reply

from . import report
from .agent import GIT, SECRET
from .checkpoints import make_tree
from .dashboard import open_overview, open_pane
from .records import write_session
from .scene import scene
from .timing import in_turns, output, timed

ROUNDS = 3
# The steps of the run. For each, there are 40 files, 100 lines of a lock file and 0.4 other runs.
SIZES = {"small": 1, "usual": 50, "ten times": 500}
LAST_WORDS = "AllStepsAreDone"

_ON_THE_RUN = (
    *("diff", "diff --stat", "diff --steps", "diff --step 1", "transcript", "cost"),
    *("export -y --html ../report.html", "export -y --markdown ../report.md"),
)
_ON_ALL_RUNS = ("list --all", "cost --by model", "audit search absent", "data --all")
_UNDOING = {"undo": "undo -y", "redo": "redo -y", "undo --step 1": "undo -y --step 1"}


def growth(_):
    """ms for each command and pane after 1, 50 and 500 steps, in 40 files for each step"""
    columns = {}
    for heading, steps in SIZES.items():
        with scene() as fresh:
            taken = _measure(fresh, *_make_runs(fresh, steps))
        columns[heading] = taken["ms"]
    report.columns(columns | {"CPU ms there": taken["CPU ms"]})
    slopes = {name: ms / columns["usual"][name] for name, ms in taken["ms"].items()}
    worst = max(slopes, key=slopes.get)
    report.target(f"ten times / usual: {worst}", slopes[worst], "x", at_most=10)


def _make_runs(fresh, steps):
    """Returns the ids of an isolated run, and of one that did the same in the folder."""
    fresh.configure(f"upstream_ca: {fresh.authority.path}\nlogs: {{keep_runs: 1000}}\n")
    _make_project(steps)
    for _ in range(steps * 2 // 5):
        write_session(10)
    return _run_agent(fresh, steps, "--isolate"), _run_agent(fresh, steps)


def _measure(fresh, isolated, run):
    commands = {words.replace(" -y", "").split(" ..")[0]: f"{words} {run}" for words in _ON_THE_RUN}
    commands |= {words: words for words in _ON_ALL_RUNS}
    commands |= {name: f"{words} {run}" for name, words in _UNDOING.items()}
    commands["redo of that step"] = commands["redo"]
    subjects = {name: partial(timed, [*CRENEL, *words.split()]) for name, words in commands.items()}
    subjects |= {
        "the overview, from the start": partial(open_overview, fresh),
        "the Changes pane": partial(open_pane, fresh, run, b"6", b"new.txt"),
        "the Conversation pane": partial(open_pane, fresh, run, b"7", LAST_WORDS.encode()),
    }
    taken = in_turns(subjects, ROUNDS)

    def once(name, *words):
        for figure, value in timed([*CRENEL, *words]).items():
            taken[figure][name] = value

    output([*CRENEL, "undo", "-y", run])
    once("apply", "apply", "-y", isolated)
    once("resume", "resume", run, "--", "true")
    live = output(fresh.run("sleep", "600", flags=["--backend=bubblewrap", "-d"])).strip()
    fresh.stack.callback(output, [*CRENEL, "stop", live])
    once("exec", "exec", live, "--", "true")
    once("init", "init", "claude")
    return taken


def _make_project(steps):
    make_tree(Path("data"), 40 * steps, (7.5, 1))
    Path(".env").write_text(f"DATABASE_PASSWORD={SECRET}\n")
    Path(".gitignore").write_text(".env\n")
    Path("lock").write_text("".join(f"package {n}\n  version 1\n" for n in range(50 * steps)))
    services = (f"  db{n}: {{image: 'postgres:16'}}\n" for n in range(1 + steps // 50))
    Path("compose.yaml").write_text("services:\n" + "".join(services))
    shutil.copy(tool_agent.__file__, "agent.py")
    for words in ("init --quiet", "add .", "commit --quiet --message=Start"):
        output([*GIT.split(), *words.split()])


def _run_agent(fresh, steps, *flags):
    """Each step edits a file and makes one. Each tenth commits, and one rewrites the lock file."""
    left = []
    for n in range(steps):
        folder = f"data/{n // 100}/{n}"
        command = f"sed -i '1i edit' {folder}/0.txt && seq 100 > {folder}/new.txt"
        command += " && sed -i '0~6s/1/2/' lock" * (n == steps // 2)
        command += f" && git add -A && {GIT} commit -qm 'Step {n}'" * (n % 10 == 9)
        left.append(Reply([("Bash", {"command": f"{command}; seq 500 2>&1"})], f"Now for {n}."))
    left.append(Reply(text=LAST_WORDS))
    with ModelServer(fresh.authority, lambda _: left.pop(0)) as model:
        flags = ["--backend=bubblewrap", "-d", *model.flags, *flags]
        command = fresh.run("python3", "agent.py", f"{model.url}/v1/messages", flags=flags)
        run_id = output(command).strip()
        output([*CRENEL, "wait", run_id])
    return run_id
