"""How an agent's command line changes to continue a session. `tests/e2e/agents` runs the agents."""

import shlex

import pytest

from crenel.engine.agents.registry import AGENTS
from crenel.engine.agents.sessions import CONTINUE
from crenel.engine.llm.session_ids import session_id

UUID = "78166d31-c4c9-4522-8c81-dcda24f418cd"


def rewritten(method, line, session="ID"):
    name, *arguments = shlex.split(line)
    words = getattr(AGENTS[name].sessions, method)(arguments, session)
    return shlex.join([name, *("GO" if word == CONTINUE else word for word in words)])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("claude", "claude --resume ID"),
        ("claude --verbose 'fix it' --model opus", "claude --verbose --model opus --resume ID"),
        ("claude -p 'fix it' --tools A B", "claude -p --tools A B --resume ID GO"),
        ("claude --resume OLD --fork-session -- -x", "claude --resume ID"),
        (
            "claude -c --system-prompt 'be brief' go",
            "claude --system-prompt 'be brief' --resume ID",
        ),
        ("codex -m o3 --yolo 'fix it' -i a.png b.png", "codex -m o3 --yolo resume ID"),
        ("codex exec --json -c a=b -", "codex exec --json -c a=b resume ID GO"),
        ("codex exec resume OLD 'go on'", "codex exec resume ID GO"),
        ("codex resume --last", "codex resume ID"),
        ("codex fix exec", "codex resume ID"),
        ("gemini -y -i 'fix it'", "gemini -y --resume ID"),
        ("gemini --prompt='fix it' -r latest", "gemini --resume ID --prompt GO"),
        ("opencode web/ --prompt go", "opencode web/ --session ID"),
        ("opencode run --auto fix it", "opencode run --auto --session ID GO"),
        ("copilot --allow-tool a b -p go", "copilot --allow-tool a b --resume=ID --prompt GO"),
    ],
)
def test_options_stay_and_the_task_goes(before, after):
    assert rewritten("resuming", before) == after
    assert rewritten("resuming", after) == after


def test_without_an_id_it_is_the_latest():
    assert rewritten("resuming", "codex -m o3", None) == "codex -m o3 resume --last"
    line = "aider a.py --restore-chat-history --message GO"
    assert rewritten("resuming", "aider -m go a.py", None) == line


@pytest.mark.parametrize(
    ("given", "after"),
    [
        ("claude -p more --tools A", "claude -p --tools A --resume ID more"),
        ("claude --continue 'add tests'", "claude --resume ID 'add tests'"),
        ("claude --model opus", "claude --model opus --resume ID"),
        ("codex exec resume --last more", "codex exec resume ID more"),
        ("gemini --resume latest -p more", "gemini --resume ID -p more"),
        ("claude --resume OTHER", None),
        ("claude --resume", None),
        ("codex resume OTHER", None),
        ("codex login", None),
    ],
)
def test_a_new_command_joins_the_session_unless_it_chooses_another(given, after):
    assert rewritten("continuing", given) == (after or given)


def test_the_id_is_read_from_a_header_or_the_system_prompt_and_is_never_a_flag():
    folder = f"Session folder: /home/me/.copilot/session-state/{UUID}"
    assert session_id([(b"X-Claude-Code-Session-Id", UUID.encode())], {}) == UUID
    assert session_id([], {"messages": [{"role": "system", "content": folder}]}) == UUID
    assert session_id([], {"messages": [{"role": "user", "content": folder}]}) is None
    for hostile in (b"--dangerously-skip-permissions", b"abcdefgh --yolo", b"\xff" * 9, b"a" * 99):
        assert session_id([(b"session-id", hostile)], {}) is None
