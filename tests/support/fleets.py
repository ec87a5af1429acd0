"""Plays the supervisors of several runs for the dashboard. The runs' records are real, and what
the supervisors would send is mocked, so that a test can put each run in any state."""

import asyncio
import time
from collections import defaultdict

from crenel.engine.control import activity, client
from crenel.engine.model.cost import total_cost
from support.records import start_run


class Fleet:
    def __init__(self, monkeypatch):
        self.recorders, self.watched = {}, set()
        self._sent = defaultdict(dict)
        monkeypatch.setattr(client, "watch", lambda run_id: self._follow("status", run_id))
        monkeypatch.setattr(client, "watch_screen", self._watch_screen)

    def start(
        self, name, command=("claude",), *, age=0, id=None, resumes=None, zones=None, **facts
    ):
        given = {
            key: value
            for key, value in {"id": id, "resumes": resumes, "zones": zones}.items()
            if value
        }
        recorder = start_run(command, name=name, age=age, **given)
        self.recorders[name] = recorder
        self.draw(name, [])
        self.report(name, **{"project": "shop", "branch": "main"} | facts)
        return recorder

    def report(self, name, *, questions=(), usd=None, **facts):
        """Changes what a run is doing. A state that needs the user counts as a new need."""
        recorder = self.recorders[name]
        status = self._sent["status"].get(recorder.run_id, {"activity": activity.blank()})
        known = status["activity"]
        if facts.get("state", known["state"]) != known["state"]:
            known = known | {"since": time.time()}
            known["needs"] += facts["state"] != "working"
        status = status | {"activity": known | facts, "questions": list(questions)}
        if usd:
            cost = total_cost([]) | {"calls": 3, "cost_usd": usd}
            status["spending"] = {"cost": cost, "budget": None}
        self._sent["status"][recorder.run_id] = status | {
            "in_flight": [],
            "counts": recorder.counts,
        }

    def set_status(self, name, **fields):
        statuses, run_id = self._sent["status"], self.recorders[name].run_id
        statuses[run_id] = statuses[run_id] | fields

    def draw(self, name, rows, cursor=None):
        screen = {"rows": rows, "columns": 120, "cursor": cursor}
        self._sent["screen"][self.recorders[name].run_id] = screen

    def end(self, name, code=0):
        recorder = self.recorders.pop(name)
        activity.store(recorder.folder, self._sent["status"].pop(recorder.run_id)["activity"])
        recorder.close(code, "command")

    def close(self):
        for name in list(self.recorders):
            self.end(name)

    async def _follow(self, kind, run_id):
        last = None
        while now := self._sent[kind].get(run_id):
            if now is not last:
                yield (last := now)
            await asyncio.sleep(0.02)

    async def _watch_screen(self, run_id):
        self.watched.add(run_id)
        try:
            async for screen in self._follow("screen", run_id):
                yield screen
        finally:
            self.watched.discard(run_id)


def question(host="files.packages.test", cause=()):
    about = {"id": 1, "state": "waiting", "host": host, "port": 443, "kind": "http", "count": 1}
    about |= {"method": "GET", "path": "/left-pad", "newest": 1, "wildcard": None, "span_ids": []}
    return about | {"asked_at": time.time(), "deadline": time.time() + 60, "cause": list(cause)}


PERMISSION_PROMPT = [
    "\x1b[1m●\x1b[0m I'll add the index, and then run the migration.",
    "",
    "\x1b[33m╭" + "─" * 118 + "╮",
    *(
        f"\x1b[33m│\x1b[0m {text:<116} \x1b[33m│"
        for text in (
            "Bash command",
            "",
            "  make migrate",
            "",
            "Do you want to proceed?",
            "❯ 1. Yes",
            "  2. No",
        )
    ),
    "\x1b[33m╰" + "─" * 118 + "╯",
    *[""] * 25,
]


def four_agents(fleet):
    """Starts runs in each state that a list shows, and returns the newest one's recorder."""
    fleet.start("tidy-docs", ["aider"], id="a1" * 16, age=1500, task="Tidy the install guide")
    fleet.report("tidy-docs", said="The guide now has one page.", files=2, added=31, removed=118)
    fleet.end("tidy-docs")
    fleet.start("calm-heron", ["codex"], id="b2" * 16, age=900, branch="orders-index")
    fleet.report("calm-heron", task="Speed up the orders page, which takes four seconds to load")
    fleet.report(
        "calm-heron", state="waiting", action="Bash: make migrate", usd=0.42, files=1, added=12
    )
    fleet.draw("calm-heron", PERMISSION_PROMPT, [2, 8])
    fleet.start("quick-lynx", ["gemini"], id="c3" * 16, age=400, project="billing")
    held = question(cause=["Bash: pip install left-pad", "pip install left-pad"])
    fleet.report("quick-lynx", task="Upgrade the dependencies", action=held["cause"][0], usd=0.07)
    fleet.report("quick-lynx", state="approval", questions=[held])
    recorder = fleet.start("brisk-otter", id="d4" * 16, task="Fix the cart's total")
    fleet.report("brisk-otter", action="Edit: cart.py", usd=1.28, files=3, added=1204, removed=7)
    return recorder
