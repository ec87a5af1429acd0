"""Installs Claude Code and Codex with npm, into the folder that CRENEL_TEST_AGENTS names."""

import os
import subprocess
from pathlib import Path

import pytest

FOLDER = os.environ.get("CRENEL_TEST_AGENTS")
KEY = "made-up-key-0123456789abcdef"


ON_REQUEST = [
    pytest.mark.skipif(not FOLDER, reason="downloads the agents; set CRENEL_TEST_AGENTS=FOLDER"),
    pytest.mark.timeout(600),
]


@pytest.fixture(scope="session")
def modules():
    folder = Path(FOLDER).resolve()
    if not (folder / "node_modules").exists():
        install = ["npm", "install", "--ignore-scripts", f"--prefix={folder}"]
        subprocess.run([*install, "@anthropic-ai/claude-code", "@openai/codex"], check=True)
    return folder / "node_modules"


def claude(modules, model, *arguments):
    program = next(modules.glob("@anthropic-ai/claude-code-linux-*/claude"))
    return [f"--env=ANTHROPIC_BASE_URL={model.url}", "--", program, "-p", "go", *arguments]
