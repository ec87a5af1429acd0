"""Writes the spans and events of an agent's run through a real recorder, with no sandbox."""

import itertools
import time

from crenel.engine.record.events import CommandLaunched, StepTaken
from crenel.engine.record.spans import OpenSpan
from support.records import exchange, start_run


class AgentRun:
    """Its clock starts a minute ago, and each command and tool call moves it on."""

    def __init__(self):
        self.recorder = start_run(["claude"])
        self.folder = self.recorder.folder
        self.now, self._pids = time.time() - 60, itertools.count(2)
        self.shell = self.start("sh", "-c", "claude; make", under=OpenSpan("container/wait"))
        self.agent = self.start("claude", under=self.shell)

    def start(self, *argv, under=None, pid=None):
        self.now += 0.1
        about = {"argv": list(argv), "program": argv[0], "pid": pid or next(self._pids)}
        span = OpenSpan("process/exec", (under or self.agent).id, about, self.now)
        fields = {"pid": about["pid"], "link": {}, "span_id": span.id, "ppid": 1, "parent": None}
        self.recorder.event(CommandLaunched(msg=" ".join(argv), command=about, **fields))
        self.recorder.open_span(span)
        return span

    def end(self, span, code=0):
        self.now += 0.1
        span.attributes["exit_code"] = code
        self.recorder.end_span(span, self.now, failed=bool(code))
        return span

    def run(self, *argv, code=0, under=None):
        return self.end(self.start(*argv, under=under), code)

    def request(self, host, outcome="allowed", under=None):
        made = exchange(host, parent=(under or self.agent).id, outcome=outcome)
        self.recorder.exchange(made)
        return made.span

    def call_model(self):
        made = exchange("model.test", parent=self.agent.id)
        self.recorder.write_ahead(made)
        call = OpenSpan("model/call", made.span.id, start=self.now)
        self.recorder.end_span(call, self.now)
        self.recorder.exchange(made)
        return call

    def begin_tool(self):
        self.now += 0.1
        span = OpenSpan("tool/call", self.call_model().id, start=self.now)
        self.recorder.open_span(span)
        return span

    def step(self, *tools):
        calls = [{"span_id": tool.id, "label": "Edit"} for tool in tools]
        counts = {"step": 1, "files": 1, "added": 1, "removed": 0, "refs": [], "left_out": []}
        self.recorder.event(StepTaken(msg="step 1", digest="", tool_calls=calls, **counts))
