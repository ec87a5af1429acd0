"""The signs of an agent's work, from model traffic that the real observer has decoded."""

import itertools
import time

import pytest

from crenel.engine.guest.protocol import CommandLine, ExecStarted
from crenel.engine.model.cause import Cause
from crenel.engine.supervisor.activity.evidence import AgentProcesses, weigh
from crenel.engine.util.clock import timestamp
from support.model_traffic import Chat, result, user
from support.model_traffic import traffic as traffic

ERRAND = "Find out which tests cover the parser."
DELEGATION = ("Agent", {"prompt": ERRAND})


def bash(command, **more):
    return "Bash", {"command": command, **more}


class Sandbox:
    """Reports processes as the supervisor does. Serial 1 is the agent."""

    def __init__(self, traffic):
        self.models, self.processes = traffic.models, AgentProcesses()
        self._causes, self._serials = {}, itertools.count(1)
        self.start("agent", parent=None)

    def start(self, *argv, parent=1, pid=None):
        serial, above, now = next(self._serials), self._causes.get(parent), time.time()
        calls = above.tool_calls if above else ()
        link = self.models.link_process(argv, now, calls)
        self._causes[serial] = cause = Cause("", serial, argv[0], link.chain if link else calls)
        command = CommandLine(program=argv[0], argv=[*argv], more=False, cwd="/")
        about = {"serial": serial, "parent": parent, "pid": pid or serial, "ppid": 1, "at": now}
        self.processes.started(
            ExecStarted(command=command, followed=True, **about), cause, above, now
        )
        return serial

    def sign(self, after=2, requests=(), **more):
        running = self.processes.running.values()
        return weigh(self.models.turns, running, [*requests], time.time() + after, **more)


@pytest.fixture
def sandbox(traffic):
    return Sandbox(traffic)


def request(method="GET", status=None, age=0):
    return {"method": method, "status": status, "timestamp": timestamp(time.time() + 0.01 - age)}


async def test_a_turn_from_the_first_prompt_to_the_next(traffic, sandbox):
    chat, turns = Chat(traffic), traffic.models.turns
    sandbox.start("node", "mcp-server.js")
    assert sandbox.sign() == "none"
    chat.history.append(user("<system-reminder>Be nice.</system-reminder>", "Fix the build"))
    (call,) = await chat.say(calls=[bash("sleep 900")])
    assert sandbox.sign() == "none"  # At its permission prompt.
    shell = sandbox.start("bash", "-c", "sleep 900")
    sleep = sandbox.start("sleep", "900", parent=shell, pid=shell)
    sandbox.processes.ended(shell)
    assert sandbox.sign(after=800) == "work"
    sandbox.processes.ended(sleep)
    chat.history.append(user(result(call, "")))
    tap = await traffic.ask("/v1/messages", chat.request)
    assert sandbox.sign(after=800) == "model"
    tap.close()
    await chat.say(reply="It builds.\n\nShall I push it?")
    assert sandbox.sign() == "none"
    assert (turns.task, turns.action) == ("Fix the build", "Bash: sleep 900")
    assert turns.said == "Shall I push it?"
    await chat.say("yes", reply="Pushed.\nThat is all.")
    assert (turns.task, turns.said) == ("Fix the build", "Pushed.")


async def test_servers_helpers_and_titles_are_no_work(traffic, sandbox):
    chat = Chat(traffic)
    calls = await chat.say("go", calls=[bash("vite", run_in_background=True), bash("make")])
    server = sandbox.start("sh", "-c", "vite")
    sandbox.start("language-server")
    assert (sandbox.sign(), sandbox.sign(after=60)) == ("work", "none")
    await chat.say(*(result(call, "") for call in calls))
    sandbox.start("sh", "-c", "esbuild", parent=server)
    sandbox.start("xclip")
    title = {"model": "m", "system": "Write a title.", "messages": [user("go")]}
    tap = await traffic.ask("/v1/messages", title)
    assert sandbox.sign(requests=[request("POST")]) == "none"
    tap.close()
    sandbox.start("sh", "-c", "./stop-hook")
    assert (sandbox.sign(after=0), sandbox.sign(after=300)) == ("none", "work")


@pytest.mark.parametrize(
    ("call", "seconds"),
    [
        (("TaskOutput", {"task_id": "a", "timeout": 90_000}), 90),
        (("read_bash", {"shellId": "0", "delay": 30}), 30),
        (("wait_agent", {"targets": ["a"]}), 600),
        (("AskUserQuestion", {"questions": [{"question": "Is timeout: 60 enough?"}]}), 0),
        (bash("make", timeout=90_000), 0),
    ],
)
async def test_a_tool_may_wait_without_a_process(traffic, sandbox, call, seconds):
    await Chat(traffic).say("go", calls=[call])
    assert sandbox.sign(after=seconds + 1) == "none"
    assert not seconds or sandbox.sign(after=seconds / 10) == "work"


async def test_an_mcp_call_runs_for_as_long_as_the_agent_draws(traffic, sandbox):
    chat = Chat(traffic)
    (call,) = await chat.say("go", calls=[("mcp__tracker__search", {"query": "a"})])
    assert (sandbox.sign(after=900, is_drawing=lambda: True), sandbox.sign()) == ("work", "none")
    await chat.say(result(call, ""))
    assert sandbox.sign(is_drawing=lambda: True) == "none"


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("## Summary\n\n- **Bug in `a*b*c`** is *fixed*.\n- More", "Bug in a*b*c is fixed."),
        ("Done.\n\n**Merge [the fix](https://a.test/1)?**\n\n---", "Merge the fix?"),
        ("2 * 3 * 4 in __init__.py, *.py and a[0]", "2 * 3 * 4 in __init__.py, *.py and a[0]"),
    ],
)
async def test_closing_words_lose_their_markdown(traffic, reply, said):
    await Chat(traffic).say("go", reply=reply)
    assert traffic.models.turns.said == said


async def test_only_a_tools_own_request_is_work(traffic, sandbox):
    assert sandbox.sign(requests=[request("POST", age=60)]) == "work"  # An API that is not decoded.
    await Chat(traffic).say("go", calls=[("WebFetch", {"url": "https://a.test/"})])
    assert sandbox.sign(requests=[request(age=60), request(status=101)]) == "none"
    assert sandbox.sign(requests=[request()]) == "work"


async def test_a_subagent_works_or_asks_for_its_parent(traffic, sandbox):
    main, first, second = Chat(traffic), Chat(traffic), Chat(traffic)
    await main.say("go", calls=[DELEGATION, DELEGATION])
    await first.say(ERRAND, calls=[bash("pytest -q tests")])
    tests = sandbox.start("sh", "-c", "pytest -q tests")
    assert sandbox.sign(after=300) == "work"
    await second.say(ERRAND, calls=[bash("rm -rf build")])
    assert sandbox.sign() == "none"
    await main.say("Stop that, and test it yourself", calls=[bash("make test")])
    sandbox.processes.ended(tests)
    sandbox.start("sh", "-c", "make test")
    assert sandbox.sign() == "work"
    assert traffic.models.turns.task == "go"


async def test_an_agent_that_will_try_again_works(traffic, sandbox):
    await Chat(traffic).fail("go")
    assert (sandbox.sign(after=30), sandbox.sign(after=60)) == ("work", "none")
    assert traffic.models.turns.said == "the model call failed: overloaded_error"


async def test_without_tracing_a_command_is_taken_to_run(traffic):
    await Chat(traffic).say("go", calls=[bash("make")])
    assert weigh(traffic.models.turns, None, [], time.time() + 60) == "work"
