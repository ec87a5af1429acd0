"""When a process or request counts as a tool call's, and when it does not."""

import shlex
import time

import pytest

from crenel.engine.llm.messages import DecodedToolCall, ToolResult
from crenel.engine.llm.observer import ModelObserver
from crenel.engine.llm.tool_calls import OPEN_LIMIT
from support import records

PIPELINE = """curl -H 'X: it'"'"'s' "https://a.test/?a=1&b=$HOME" | head -1"""


def claude(command):
    script = f"source /home/snapshot.sh || true && eval {shlex.quote(command)} < /dev/null"
    return ["/bin/bash", "-c", "-l", f"{script} && pwd -P >| /tmp/claude-cwd"]


def gemini(command):
    start = "shopt -u promptvars; _pids=/tmp/pids\n(\n  trap 'jobs -p > \"$_pids\"' EXIT"
    return ["/usr/bin/bash", "-c", f"{start}\n{command}\n)\n__code=$?\nexit $__code"]


class Agent:
    def __init__(self):
        self.recorder = records.start_run()
        self.observer = ModelObserver(self.recorder)
        self.tools = self.observer.tools

    def told(self, *inputs, outer_calls=(), hosted=False):
        for input in inputs:
            input = {"command": input} if isinstance(input, list) else input
            self.tools.begin(
                DecodedToolCall(repr(input), "Tool", input, hosted), "0" * 16, outer_calls, 10
            )

    def starts(self, argv, at=11, outer_calls=()):
        link = self.observer.link_process(argv, at, outer_calls)
        return link and link.chain[-1].removeprefix("Tool: ")

    def calls(self):
        self.observer.close()
        events = records.read(self.recorder, "events.jsonl")
        return [event["data"] for event in events if event["event"] == "tool.call"]


@pytest.fixture
def agent():
    agent = Agent()
    yield agent
    agent.recorder.close(0, "command")


@pytest.mark.parametrize(
    ("input", "argv"),
    [
        ({"command": "ls"}, claude("ls")),
        ({"command": PIPELINE}, claude(PIPELINE)),
        ({"command": "cat a | wc -l"}, claude("cat a < /dev/null | wc -l")),
        ({"command": "cat <<E\nhi\nE\n"}, claude("cat <<E\nhi\nE\n")),
        ({"command": "ls >a"}, gemini("ls >a")),
        ({"command": "(\nls\n)\npwd"}, gemini("(\nls\n)\npwd")),
        ({"cmd": PIPELINE}, ["/bin/sh", "-lc", PIPELINE]),
        ({"cmd": "make"}, ["bwrap", "--dev", "/dev", "--", "bash", "-lc", "make"]),
        ({"command": "pip install 'foo>1'"}, ["/usr/bin/pip", "install", "foo>1"]),
        ({"command": ["bash", "-lc", "ls -l"]}, ["bash", "-lc", "ls -l"]),
        ({"commands": ["ls", "git status"]}, ["sh", "-c", "git status"]),
        ({"command": "pip install foo"}, ["sh", "-c", "cd /app && pip install foo; echo $?"]),
        (
            '// it\'s\nawait tools.exec_command({"cmd": "echo \\"a\\"\\n\\u0062"})',
            ["sh", "-c", 'echo "a"\nb'],
        ),
        ("for (const cmd of [`ls -l`, 'pwd']) tools.exec_command({cmd})", ["sh", "-c", "pwd"]),
        ("git status", ["sh", "-c", "git status"]),
    ],
)
def test_the_command_is_found(agent, input, argv):
    agent.told(input, {"command": "something else"})
    assert agent.starts(argv)


@pytest.mark.parametrize(
    ("input", "argv"),
    [
        ({"command": "ls"}, ["grep", "ls"]),
        ({"command": "ls"}, ["grep", "-c", "ls", "file"]),
        ({"command": "ls"}, ["sh", "-c", "tools; ls; pwd"]),
        ({"command": "true"}, claude("ls")),
        ({"command": "pip install foo"}, ["sh", "-c", 'notify "$1"', "hook", "pip install foo"]),
        ({"command": "pip install foo"}, ["sh", "-c", "pip install foobar"]),
        ({"command": "pip install foo"}, ["sh", "-c", "echo pip install foo"]),
        ({"command": "pip install foo"}, ["pip", "install"]),
        ({"command": "pip install foo"}, ["pip", "ins", "tallfoo"]),
        ({"command": "''"}, ["sh", "-c", ""]),
        ({"command": "ls"}, []),
        ({"content": "pip install foo"}, ["pip", "install", "foo"]),
        ('*** Begin Patch\n+run("ls")', ["sh", "-c", "ls"]),
    ],
)
def test_resemblance_is_no_evidence(agent, input, argv):
    agent.told(input)
    assert agent.starts(argv) is None


def test_a_program_s_chain_names_the_one_command_that_ran(agent):
    agent.told('await tools.exec_command({cmd: "ls"}); await tools.exec_command({cmd: "pwd"})')
    assert agent.starts(["sh", "-c", "pwd"]) == "pwd"


def test_a_chain_is_redacted_and_inert(agent):
    command = f"echo \x1b[2J ghp_{'a1B2' * 9}"
    agent.told({"command": command})
    assert agent.starts(claude(command)) == r"echo \x1b[2J [REDACTED]"


def test_two_calls_with_one_command_get_no_process(agent):
    agent.told({"command": "ls"}, {"command": "ls", "timeout": 5})
    assert agent.starts(claude("ls")) is None


def test_the_whole_command_beats_a_part_of_it(agent):
    agent.told({"command": "npm run build"}, {"command": "npm run build && npm test"})
    assert agent.starts(claude("npm run build && npm test")) == "npm run build && npm test"


def test_one_call_s_process_is_not_given_to_its_sibling(agent):
    agent.told({"command": "make"}, {"command": "ls"})
    assert agent.starts(["sh", "-c", "ls"], outer_calls=("Tool: make",)) is None


def test_an_agent_within_an_agent_extends_the_chain(agent):
    agent.told({"command": "ls"}, outer_calls=("Bash: codex",))
    assert agent.starts(["ls"]) is None
    link = agent.observer.link_process(["ls"], 11, ("Bash: codex",))
    assert link.chain == ("Bash: codex", "Tool: ls")


def test_a_process_must_start_between_the_call_and_its_result(agent):
    agent.told(input := {"command": "ls"})
    agent.tools.answer(ToolResult(repr(input), "done"), 12)
    assert [agent.starts(["ls"], at) for at in (9, 11, 13)] == [None, "ls", None]


def test_a_hosted_tool_starts_nothing_here(agent):
    agent.told({"command": "ls"}, hosted=True)
    assert agent.starts(["ls"]) is None


@pytest.mark.parametrize(
    ("url", "linked"),
    [
        ("https://a.test/?q=1", True),
        ("https://a.test:443/?q=1", True),
        ("https://a.test/?q=2", False),
        ("https://a.test:8443/?q=1", False),
        ("https://b.test/?q=1", False),
    ],
)
def test_a_fetch_is_linked_by_its_url(agent, url, linked):
    agent.told({"url": "http://A.test?q=1#top"}, {"url": "http://[broken"}, {"url": 3})
    assert bool(agent.observer.link_request(url, ())) == linked


def test_calls_without_results_are_bounded_and_all_recorded(agent):
    agent.told(*({"n": number} for number in range(OPEN_LIMIT * 2)))
    assert len(agent.tools.open_at(time.time(), ())) == OPEN_LIMIT
    assert [call["result"] for call in agent.calls()] == ["none"] * OPEN_LIMIT * 2


@pytest.mark.parametrize("padding", [0, 1950, 1990])
def test_secrets_are_redacted_before_the_cut(agent, padding):
    secret = "ghp_" + "a1B2" * 9
    text = f"{'x' * padding} {secret} \x1b[2J"
    program = 'tools.exec_command({cmd: "curl -H \\"Authorization: Bearer a1B2a1B2c3d4\\" a.test"})'
    for number, input in enumerate([{"command": text, "password": "a1B2a1B2"}, text, program]):
        agent.tools.begin(DecodedToolCall(str(number), "Tool", input), "0" * 16, (), 10)
        agent.tools.answer(ToolResult(str(number), text), 12)
    assert len(agent.calls()) == 3
    assert not any(b"a1B2" in file.read_bytes() for file in agent.recorder.folder.iterdir())


@pytest.mark.parametrize("noise", ["eval '", 'eval "\\', "'", "\\", "//", "cmd: ", " -c", ";a"])
def test_long_odd_text_is_searched_in_linear_time(agent, noise):
    """Quadratic time would run into the suite's time-out."""
    text = noise * (120_000 // len(noise))
    agent.told(f"tools.{text}", {"command": text[:60_000] + "x"})
    assert agent.starts(["sh", "-c", f"{text}y"]) is None


def test_a_patch_is_named_by_its_files(agent):
    patch = "*** Begin Patch\n*** Update File: a.py\n-1\n+2\n*** Add File: b.py\n+3\n*** End Patch"
    agent.told(patch, f"text(await tools.apply_patch({patch!r}))")
    labels = [tool.label for tool in agent.tools.open_at(11, ())]
    assert labels == ["Tool: a.py, b.py", "Tool: apply_patch a.py, b.py"]
