"""The list of runs with several agents: its columns, who needs the user, and their screens."""

import re

import pytest

from crenel.app.dashboard.application import Dashboard
from support.dashboards import dashboard
from support.fleets import PERMISSION_PROMPT, Fleet, four_agents, question
from support.records import fill

HOSTILE = "[/x]\x1b]0;x\a"


@pytest.fixture
def fleet(monkeypatch):
    fleet = Fleet(monkeypatch)
    yield fleet
    fleet.close()


@pytest.fixture
def signals(monkeypatch):
    written = []
    monkeypatch.setattr(Dashboard, "signal", lambda _, sequence: written.append(sequence))
    return written


def line_of(viewer, name):
    return next(line for line in viewer.lines[2:] if name in line)


async def test_a_run_is_one_line_whose_columns_give_way_and_panes_share_a_wide_screen(fleet):
    recorder = four_agents(fleet)
    fill(recorder)
    recorder.flush()
    async with dashboard(size=(200, 50)) as viewer:
        await viewer.see("changes to review", "database", "container/start", "1 waiting")
        whole = r"brisk-otter +shop main +Fix the cart's total +working +<1m +Edit: cart.py"
        assert re.search(whole + r".* \+1,204 -7 +\$1.28", line_of(viewer, "brisk-otter"))
        assert "The guide now has one page." in line_of(viewer, "tidy-docs")
        assert viewer.text.count("pip install left-pad") == 2  # In its line and in its request.

        await viewer.pilot.resize_terminal(120, 30)
        await viewer.see("LAST ACTION", "orders-index", "database", without=["container/start"])
        await viewer.pilot.resize_terminal(80, 24)
        await viewer.see("needs approval", "+1,204 -7", "Fix the cart's", without=["PROJECT"])
        await viewer.pilot.resize_terminal(50, 12)
        await viewer.see("STATE", "working", without=["TASK", "database"])

        await viewer.pilot.resize_terminal(160, 40)
        for text, shown in [("state:waiting", "1 of 1"), ("state:running !project:bill", "of 2")]:
            await viewer.enter("/", text)
            await viewer.see(shown, "calm-heron", without=["tidy-docs"])
            await viewer.press("escape")
        await viewer.press("3")
        await viewer.until(lambda: viewer.views.spans.list.has_focus)
        await viewer.see("2 Logs", "SPAN")


async def test_one_key_visits_each_need_by_urgency_and_each_rings_once(fleet, signals):
    four_agents(fleet)
    async with dashboard(size=(160, 40)) as viewer:
        await viewer.see("3 need you")
        assert signals == ["\a"]  # The request. What waited before the dashboard opened is silent.
        await viewer.press("4")
        for name in ("quick-lynx", "calm-heron", "tidy-docs", "quick-lynx"):
            await viewer.press("full_stop")
            await viewer.on_cursor(name)
        await viewer.see(without=["made no requests"])

        fleet.report("brisk-otter", state="waiting", said="Done. Commit it?")
        await viewer.see("4 need you", "Done. Commit it?")
        fleet.report("brisk-otter", usd=2.5)
        await viewer.see("$2.50")
        assert len(signals) == 2 and "brisk-otter: waiting for you" in signals[1]

        fleet.report("brisk-otter", state="approval", questions=[question("other.test")])
        await viewer.see("2 waiting", without=["Done. Commit it?"])
        await viewer.press("full_stop")
        await viewer.on_cursor("other.test:443")
        assert len(signals) == 3

        fleet.end("brisk-otter")
        await viewer.until(lambda: len(signals) == 4)
        assert "brisk-otter: changes to review" in signals[3]
        await viewer.press("6")
        await viewer.until(lambda: "exit 0" in line_of(viewer, "brisk-otter"))
        assert "changes to review" in line_of(viewer, "tidy-docs")
        fleet.start("brisk-otter", resumes="d4" * 16)
        await viewer.see("d4d4d4d4 brisk-otter", "resumed")


async def test_the_screen_of_an_agent_that_waits_is_shown_and_only_then_watched(fleet):
    run_id = fleet.start("heron", task=HOSTILE, action=HOSTILE, branch=HOSTILE).run_id
    fleet.draw("heron", [*PERMISSION_PROMPT[:-25], "word " * 23 + "[b]last"])
    async with dashboard(size=(110, 32)) as viewer:
        await viewer.see("run.started", r"[/x]\x1b]0;x", without=["\x1b"])
        assert not fleet.watched

        fleet.report("heron", state="waiting")
        await viewer.see("Do you want to proceed?", "─╮", "[b]last", "i attaches")
        assert viewer.text.count("word") == 23 and fleet.watched == {run_id}
        assert viewer.style_of("─╮ ").color != viewer.style_of("proceed").color

        fleet.report("heron", state="working")
        await viewer.see("run.started", without=["proceed"])
        await viewer.until(lambda: not fleet.watched)

        await viewer.press("1", "space")
        await viewer.see("proceed")
        fleet.draw("heron", ["Thinking…"])
        await viewer.see("Thinking…", without=["proceed"])
        await viewer.press("space")
        await viewer.see("run.started")
        await viewer.press("8")
        fleet.draw("heron", [])
        await viewer.see("draws no screen")
        fleet.end("heron")
        await viewer.see("This run has ended")
        await viewer.press("full_stop")
        await viewer.see("No run needs you")
