"""The demo, as a newcomer meets it."""

import time

from crenel.engine.view.approval_selection import SETTLE_SECONDS
from support.dashboards import dashboard
from support.records import sample_run
from support.terminal import Terminal


def test_each_step_says_what_to_press_at_every_size(bubblewrap, workspace):
    with Terminal(["demo", *bubblewrap], workspace, rows=24, columns=80) as terminal:

        def read(*texts):
            for text in texts:
                terminal.expect(text)
            time.sleep(SETTLE_SECONDS)

        read("Press a to", "unverified cause: Bash: fetch https://packages")
        read("Task  Fix bug 12", "● The fix needs", "WAITING")
        terminal.type("a4")
        read("Press d to", "▌paste", "tokens 60,449 in, 128 out", "▁▁▁")
        terminal.resize(12, 50)
        read("w host", "Press d to", "carries GAUGE_API_TOKEN")
        terminal.type("d")
        read("Press Y to")
        terminal.resize(24, 100)
        terminal.type("7")
        read("Bug 12 is fixed.", "That was blocked.", "6 model calls", "$0.06")
        terminal.type("6")
        read("1 Edit: requirements.txt", "2 Edit: tides.py", "+    local = peak.astimezone")
        terminal.type("Y")
        read("do it")
        terminal.type("y")
        read("Applied demo: 2 changed", "Press . for")
        terminal.type(".")
        read("Press i to", "metres or feet?")
        terminal.type(".")
        read("Press U to")
        terminal.type("U")
        read("restore readings/west.csv", "Press y to do this")
        terminal.type("y")
        read("Undone: 2 restored")
        terminal.type("q")
        assert terminal.exit_code() == 0


async def test_another_run_gets_no_advice():
    sample_run(name="demo")
    async with dashboard() as viewer:
        await viewer.see("run.exited", without=["DEMO"])
