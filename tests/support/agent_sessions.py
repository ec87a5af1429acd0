"""Records an agent's work through the recorder: its messages, with the spans and events of each."""

import time
from contextlib import contextmanager
from itertools import count

from crenel.engine.record.events import CommandDenied, FileChanged, StepTaken
from crenel.engine.record.spans import OpenSpan
from support.records import block, exchange, say, tool_call, tool_result

TASK = "The cart's total ignores the count. Fix it, and run the tests."
CONCLUSION = """\
**Fixed.** `total()` now multiplies by the count.

- I deleted one flaky test.
- The coverage upload was [blocked](https://cover.test/why)."""
EDIT = {
    "file_path": "/project/cart.py",
    "old_string": "    return sum(item.price for item in items)",
    "new_string": "    return sum(item.price * item.count for item in items)",
}


class AgentSession:
    """`wait(seconds)` lets the time pass that each action takes."""

    def __init__(self, recorder, wait=lambda _seconds: None, **thread):
        self.recorder, self.wait = recorder, wait
        self.thread = {"thread": 1, "purpose": "main"} | thread
        self.process = None
        """The id of the agent's own span."""
        self._ids, self._steps = count(1), count(1)

    def beside(self, thread, purpose, **fields):
        return AgentSession(self.recorder, self.wait, thread=thread, purpose=purpose, **fields)

    def say(self, role, *parts, **fields):
        self.wait(0.01)
        say(self.recorder, role, *parts, **self.thread, **fields)

    def begin_call(self):
        request = exchange("model.test", "/v1/messages", method="POST", parent=self.process)
        self.recorder.write_ahead(request)
        about = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "scripted-1"}
        about |= {name: self.thread[name] for name in ("thread", "purpose")}
        self.recorder.open_span(span := OpenSpan("model/call", request.span.id, about, time.time()))
        return request, span

    def reply(self, *parts, cost=0.0125, error=None, call=None):
        """Records a model call, and returns the spans of its tool calls, each `(name, input)`."""
        request, span = call or self.begin_call()
        self.wait(1)
        said, tools = [], []
        for part in parts:
            if isinstance(part, tuple):
                about = {"gen_ai.operation.name": "execute_tool", "summary": part[0]}
                tools.append(tool := OpenSpan("tool/call", span.id, about, time.time()))
                self.recorder.open_span(tool)
                part = tool_call(tool.id, *part, span_id=tool.id)
            said.append(part)
        if said:
            self.say("assistant", *said, call=span.id)
        usage = {"gen_ai.usage.input_tokens": 4000, "gen_ai.usage.output_tokens": 50}
        span.attributes |= {"error.type": error, "cost_usd": 0} if error else usage
        if not error:
            span.attributes |= {"cost_unknown": "no_price"} if cost is None else {"cost_usd": cost}
        self.recorder.end_span(span, failed=bool(error))
        request.status = 529 if error else 200
        self.recorder.exchange(request)
        return tools

    def answer(self, tool, text="", failed=False):
        self.wait(0.2)
        self.recorder.end_span(tool, failed=failed)
        self.say("tool", tool_result(tool.id, text, failed, span_id=tool.id))

    @contextmanager
    def command(self, line, parent=None, exit_code=0, pid=None):
        about = {"argv": line.split(), "program": line.split()[0], "pid": pid or next(self._ids)}
        about |= {"link": "inferred"} if parent and parent.name == "tool/call" else {}
        span = OpenSpan("process/exec", parent and parent.id, about, time.time())
        self.recorder.open_span(span)
        self.wait(0.1)
        yield span
        span.attributes["exit_code"] = exit_code
        self.recorder.end_span(span, failed=bool(exit_code))

    def run(self, line, parent=None, exit_code=0):
        with self.command(line, parent, exit_code):
            pass

    def refuse(self, line, parent):
        process = {"pid": 1, "command": "sh", "span_id": parent.id}
        command = {"argv": line.split(), "program": line.split()[0], "cwd": "/project"}
        self.recorder.event(CommandDenied(msg=f"blocked {line}", command=command, process=process))

    def step(self, path, *tools, added=1, removed=1):
        self.wait(0.01)
        number, calls = next(self._steps), [{"span_id": each.id, "label": ""} for each in tools]
        about = {"step": number, "digest": "", "files": 1, "added": added, "removed": removed}
        self.recorder.event(
            StepTaken(msg=f"step {number}", **about, refs=[], left_out=[], tool_calls=calls)
        )
        self.recorder.event(FileChanged(msg=path, path=path, by="command", step=number))


def fix_the_cart(session):
    """Records one turn with one of everything."""
    recorder = session.recorder
    for _ in range(7):
        session.run("git status")
    title = session.beside(2, "background")
    title.say("user", "Write a title")
    title.reply("Fix the cart", cost=0.0004)
    session.say("system", "You are a coding agent.\nBe brief.")
    session.say("user", {"type": "context", "text": "Today is Monday."}, TASK)
    thinking = {"type": "thinking", "text": "Perhaps the sum.\nOr the rounding."}
    (task,) = session.reply(thinking, "I'll look first.", ("Task", {"description": "Find total"}))
    helper = session.beside(3, "subagent", started_by=task.id)
    helper.say("user", "Where is the total?")
    helper.answer(*helper.reply(("Grep", {"pattern": "def total"}), cost=0.002), "cart.py:1")
    helper.reply("It is in the first module.", cost=0.002)
    session.answer(task, "See cart.py")
    session.reply(error="overloaded_error")
    (edit,) = session.reply(("Edit", EDIT))
    session.answer(edit, "Updated")
    session.step("cart.py", edit)
    for thread, said in ((4, "No."), (5, "The sum was mended.")):
        summary = session.beside(thread, "compaction")
        summary.say("user", "Sum up so far")
        summary.reply(said)
    (tests,) = session.reply(("Bash", {"command": "make test", "description": "Run the tests"}))
    with session.command("make test", tests, exit_code=2) as make:
        recorder.exchange(exchange("mirror.test", "/pytest", parent=make.id))
        with session.command("curl cover.test", make, exit_code=22) as curl:
            block(recorder, "cover.test", "/upload", curl.id)
    output = "".join(f"test {number} passed\n" for number in range(1, 13))
    session.answer(tests, f"{output}\x1b[31mupload refused\x1b[m", failed=True)
    session.reply(CONCLUSION)
    recorder.flush()
