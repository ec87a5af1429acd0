import pytest

from crenel.engine.agents.recognition import recognise


@pytest.mark.parametrize(
    ("start", "agent"),
    [
        ("/opt/bin/copilot", "copilot"),
        ("npx -y @openai/codex@0.1", "codex"),
        ("/usr/bin/npx -p @google/gemini-cli gemini", "gemini"),
        ("npm exec -- @anthropic-ai/claude-code", "claude"),
        ("pnpm dlx opencode-ai@latest", "opencode"),
        ("uvx --python 3.12 --from aider-chat aider", "aider"),
        ("pipx run aider-chat==0.86", "aider"),
    ],
)
def test_an_agent_is_known_by_its_program_or_package(start, agent):
    found = recognise([*start.split(), "-p", "codex"])
    assert (found.agent.name, found.words) == (agent, tuple(start.split()))


@pytest.mark.parametrize(
    "line", ["", "npx", "npx -y", "echo claude", "npx jest claude", "npm i codex", "npx @x/codex"]
)
def test_a_mention_is_not_an_agent(line):
    assert recognise(line.split()) is None
