"""What the dashboard shows after real key presses, compared with the files in `__snapshots__`.

After a change that is meant to show, rewrite the files with `./dev snapshots` and read their diff.
The clock stands still, and the runs are recorded afresh with fixed ids and times.
"""

import asyncio
import os
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from crenel.engine.approvals.secret_log import SecretLog
from crenel.engine.control import client
from crenel.engine.model.cause import Cause
from crenel.engine.model.secret_name import SecretName
from crenel.engine.policy.rules import Request
from support.agent_sessions import AgentSession, fix_the_cart
from support.dashboards import dashboard
from support.fleets import Fleet, four_agents
from support.records import crash, fill, start_run
from support.snapshots import ScreenFile, screen_as_text
from support.steps import Steps

NOON = datetime(2026, 3, 2, 12, tzinfo=ZoneInfo("UTC"))
WIDE, USUAL, NARROW = (120, 32), (100, 24), (56, 20)
CART = "def total(items):\n    return sum(item.price for item in items)\n"


@pytest.fixture(autouse=True)
def runs(time_machine, workspace, monkeypatch):
    """Records a failed run, a crashed one, and the newest, which has steps. Then it is 12:05."""
    monkeypatch.delenv("NO_COLOR", raising=False)
    time_machine.move_to(NOON, tick=False)
    start_run(id="1a" * 16, age=2 * 86400).close(2, "command")
    crash(crashed := start_run(["npm", "install"], id="2b" * 16, name="deps", age=7200))
    for path in crashed.folder.iterdir():
        os.utime(path, (time.time() - 7000,) * 2)

    recorder = start_run(["claude", "-p", "fix the cart"], id="3c" * 16, name="fix-cart")
    (workspace / "cart.py").write_text(CART)
    (workspace / "notes.md").write_text("Totals ignore the count.\n")
    steps = Steps(workspace, run_id=recorder.run_id)
    time_machine.shift(2)
    fill(recorder)
    time_machine.shift(1)
    steps.run("rm notes.md")
    (workspace / "cart.py").write_text(CART.replace("item.price", "item.price * item.count"))
    (workspace / "test_cart.py").write_text("from cart import total\n")
    steps.checkpoint(label="Edit: cart.py")
    recorder.close(0, "command")
    time_machine.shift(297)


@pytest.fixture
def waiting(runs, time_machine, monkeypatch):
    """Adds a live run with two waiting requests. Its supervisor's status is mocked."""
    recorder = start_run(["codex"], id="4d" * 16, name="upgrade")
    time_machine.shift(42)
    recorder.console("stdout", b"Resolving packages\n")
    recorder.flush()
    first = {
        "id": 1,
        "state": "waiting",
        "host": "files.packages.test",
        "port": 443,
        "kind": "http",
        "method": "GET",
        "path": "/simple/left-pad/",
        "count": 3,
        "newest": 3,
        "asked_at": time.time() - 20,
        "deadline": time.time() + 8,
        "wildcard": "*.packages.test",
        "cause": ["Bash: pip install left-pad", "pip install left-pad"],
        "span_ids": ["a1"],
    }
    second = first | {"id": 2, "host": "paste.test", "method": "POST", "path": "/new", "count": 1}
    second |= {"asked_at": time.time() - 5, "deadline": time.time() + 55, "wildcard": None}

    questions = [first, second]

    async def watch(_run_id):
        yield {"questions": questions, "in_flight": [], "counts": recorder.counts}
        await asyncio.Event().wait()

    monkeypatch.setattr(client, "watch", watch)
    yield recorder, questions
    recorder.close(0, "command")


@pytest.fixture
def leaking(waiting, monkeypatch):
    """Makes the first question one about secrets, after earlier outcomes. Its preview is mocked."""
    recorder, questions = waiting
    key, password = SecretName("STRIPE_KEY", ".env"), SecretName("DB_PASSWORD", ".env")
    log = SecretLog(recorder)
    for host, outcome, place, cause in (
        ("api.model.test", "stand_in", "body", Cause("s", 2, "claude")),
        ("api.pay.test", "credential", "headers", Cause("s", 8, "pytest", ("Bash: make test",))),
        ("logs.test", "masked", "body", Cause("s", 9, "node report.js", ("Bash: npm run ci",))),
        ("paste.test", "denied", "URL", Cause("s", 9, "curl paste.test", ("Bash: ./share.sh",))),
    ):
        hint = (
            {"allow_with": 'secret allow "STRIPE_KEY" "paste.test"'} if outcome == "denied" else {}
        )
        about = {"host": host, "port": 443, "method": "POST", "path": "/v1"}
        log.record(Request(host, 443, cause=cause), about, key, outcome, place, hint)
    recorder.flush()
    size = {"bytes": 1204, "exact": True}
    questions[0] |= {"host": "hooks.chat.test", "method": "POST", "path": "/upload", "count": 1}
    questions[0] |= {"secrets": [password._asdict(), key._asdict()], "place": "body", "size": size}
    questions[0] |= {"can_mask": True, "cause": ["Bash: ./report.sh", "curl -F file=@.env"]}
    questions[1] |= {"method": "DELETE", "ask_rule": 'net ask "paste.test" DELETE'}
    preview = {"method": "POST", "url": "https://hooks.chat.test/upload", "protocol": "HTTP/2"}
    preview["headers"] = {"user-agent": "curl/8.14.1", "content-type": "multipart/form-data"}
    preview["body"] = ["Part 1", '  Content-Disposition: form-data; name="file"', "    PORT=3000"]
    preview["body"] += ["    STRIPE_KEY=[REDACTED]", "    DB_PASSWORD=[REDACTED]"]
    monkeypatch.setattr(client, "previews", lambda *_: [preview | {"cut": False, "size": size}])


@pytest.fixture
def talked(runs, time_machine):
    """Adds an agent's run, which has ended."""
    recorder = start_run(["claude"], id="5e" * 16, name="cart")
    fix_the_cart(AgentSession(recorder, time_machine.shift))
    recorder.close(0, "command")


@pytest.fixture
def compare(snapshot):
    """Returns a function that plays steps, and compares the screen that they leave.

    A step is the keys to press, then the texts that show that the dashboard has caught up.
    """

    async def play(size, *steps):
        async with dashboard(size=size) as viewer:
            for keys, *texts in steps:
                await viewer.press(*keys.split())
                await viewer.see(*texts)
            await viewer.settle()
            screen = screen_as_text(viewer)
        assert screen == snapshot(extension_class=ScreenFile)

    return play


@pytest.fixture
def agents(runs, time_machine, monkeypatch):
    """Adds four agents, each in another state. Their supervisors are mocked."""
    fleet = Fleet(monkeypatch)
    recorder = four_agents(fleet)
    fix_the_cart(AgentSession(recorder, time_machine.shift))
    recorder.flush()
    yield
    fleet.close()


async def test_wide_fleet(compare, agents):
    await compare((160, 40), ("", "to review", "3 need you", "step 1", "$0.0794", "BLOCK GET"))


async def test_narrow_fleet_and_live_screen(compare, agents):
    await compare((80, 30), ("", "to review"), ("full_stop full_stop", "proceed?"))


async def test_runs(compare):
    await compare(USUAL, ("1", "STATE"), ("j", "2 of 3", "run started: npm"))


async def test_logs(compare):
    await compare(WIDE, ("2", "run exited 0"))


async def test_spans(compare):
    await compare(WIDE, ("3", "container/stop"))


async def test_network(compare):
    await compare(WIDE, ("4", "/track"))


async def test_request_details(compare):
    await compare(WIDE, ("4", "/track"), ("g enter", "Authorization"))


async def test_audit(compare):
    await compare(USUAL, ("5", "INTACT", "record opened"))


async def test_changes(compare):
    await compare(WIDE, ("6", "D notes.md", "item.count"))


async def test_help(compare):
    await compare(WIDE, ("?", "Allow the selected request once"))


async def test_light_theme(compare):
    await compare(USUAL, ("4 t", "/track"))


async def test_approval_bar(compare, waiting):
    await compare(USUAL, ("2", "2 waiting", "Resolving"), ("w", "for *.packages.test"))


async def test_narrow_approval_bar(compare, waiting):
    await compare(NARROW, ("2", "2 waiting", "Resolving"), ("J", "2 of 2"))


async def test_secrets(compare, leaking):
    await compare((100, 28), ("2", "2 waiting", "allow with", "enter show"))


async def test_narrow_secrets(compare, leaking):
    await compare(NARROW, ("2", "2 waiting", "allow with"))


async def test_held_request(compare, leaking):
    await compare((100, 28), ("2", "enter show"), ("enter", "PORT=3000"))


async def test_narrow_network(compare):
    await compare(NARROW, ("4", "b.test"))


async def test_conversation(compare, talked):
    await compare((80, 24), ("", "flaky test", "step 1", "$0.0794 · 12"))


async def test_unfolded_conversation(compare, talked):
    await compare(
        (130, 44),
        ("", "step 1", "$0.0794 · 12"),
        ("space k k k k k l", "mirror.test"),
        ("g j l j j j j l", "first module"),
    )


async def test_narrow_conversation(compare, talked):
    await compare(NARROW, ("", "step 1", f"claude{'$0.0794':>23}"), ("k k k k k l", "▾ ✗ Bash"))
