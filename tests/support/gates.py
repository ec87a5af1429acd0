"""A real gate over a real recorder, and short ways to drive it."""

import asyncio

from crenel.engine.approvals.authorizer import Authorizer
from crenel.engine.config.policy_lines import statement_from
from crenel.engine.config.settings import Settings
from crenel.engine.model.project import Project
from crenel.engine.policy.policy import Policy
from crenel.engine.policy.rules import Request, split_words
from crenel.engine.record.schema import EVENTS
from support.records import read, start_run

SECRET = "a-granted-value-0123456789"


def get(host="a.test", path="/", port=443, method="GET"):
    return Request(host, port, "http", method, path)


async def until(condition):
    async with asyncio.timeout(60):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result


class Bench:
    def __init__(self, workspace, *lines, present=True, **settings):
        policy = Policy(statement_from(split_words(line), "a test") for line in lines)
        self.settings = Settings(Project.at(workspace), policy, **{"ask_timeout": 600} | settings)
        self.recorder = start_run(secrets=[SECRET], min_level="debug")
        self.present = present
        self.gate = Authorizer(self.settings, self.recorder, lambda: self.present)
        self.decide = self.gate.decide

    @property
    def question(self):
        (only,) = self.gate.questions()
        return only

    def answer(self, question=None, /, **fields):
        question = question or self.question
        answer = {"allow": True, "scope": "once", "applies_to": "host", "by": "test"}
        shown = {"question": question["id"], "newest": question["newest"]}
        return self.gate.answer(answer | shown | fields)

    def events(self, name):
        return [event for event in read(self.recorder, EVENTS) if event["event"] == name]

    def data(self, name):
        return [event["data"] for event in self.events(name)]

    def close(self):
        self.gate.close()
        self.recorder.close(0, "command")
