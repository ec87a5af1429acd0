"""Real coding agents, installed in the folder that CRENEL_TEST_AGENTS names, and a task for each.

    agent = REAL_AGENTS["opencode"]
    with ModelServer(authority, agent.script(workspace, url)) as model:
        crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        crenel("run", *agent.run_arguments(folder, model), input=agent.answers)

The task reads `app.py`, changes its 41 to 42, runs `curl` on `url`, and ends with CONCLUSION.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support.model_server import Reply

FOLDER = os.environ.get("CRENEL_TEST_AGENTS")
KEY = "made-up-key-0123456789abcdef"
TASK = "Make answer() return 42, then report it."
CONCLUSION = "The answer is now 42, and I reported it."
APP = "def answer():\n    return 41\n"
# Otherwise an agent is allowed its maker's hosts.
NO_REAL_HOST = "--agent-setup=off"

ON_REQUEST = [
    pytest.mark.skipif(not FOLDER, reason="downloads the agents; set CRENEL_TEST_AGENTS=FOLDER"),
    pytest.mark.timeout(600),
]
# For the tests in which an agent is allowed its maker's hosts.
OFFLINE = pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="needs a network namespace; set CRENEL_TEST_AGENTS within `unshare -n`",
)

# Each npm package, and its program. Where install scripts would choose a build, the build is named.
_PACKAGES = {
    "claude": ("@anthropic-ai/claude-code", "@anthropic-ai/claude-code-linux-*/claude"),
    "codex": ("@openai/codex", "@openai/codex/bin/codex.js"),
    "gemini": ("@google/gemini-cli", "@google/gemini-cli/bundle/gemini.js"),
    "opencode": ("opencode-ai", "opencode-linux-*64/bin/opencode"),
    "copilot": ("@github/copilot", "@github/copilot/npm-loader.js"),
}


@pytest.fixture(scope="session")
def agents_folder():
    """Installs the agents that are missing, and links each one's program into `bin`."""
    folder = Path(FOLDER).resolve()
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    for name, (package, program) in _PACKAGES.items():
        if not (folder / "bin" / name).exists():
            install = ["npm", "install", "--ignore-scripts", f"--prefix={folder}", package]
            subprocess.run(install, check=True)
            (folder / "bin" / name).symlink_to(next(folder.glob(f"node_modules/{program}")))
    if not (folder / "bin/aider").exists():
        places = {
            "UV_TOOL_DIR": folder / "tools",
            "UV_TOOL_BIN_DIR": folder / "bin",
            "UV_PYTHON_INSTALL_DIR": folder / "python",
        }
        install = [sys.executable, "-m", "uv", "tool", "install", "--python=3.12", "aider-chat"]
        subprocess.run(install, check=True, env=os.environ | places)
    return folder


@pytest.fixture(scope="session")
def modules(agents_folder):
    return agents_folder / "node_modules"


def claude(modules, model, *arguments):
    program = next(modules.glob(_PACKAGES["claude"][1]))
    return [
        NO_REAL_HOST,
        f"--env=ANTHROPIC_BASE_URL={model.url}",
        "--",
        program,
        "-p",
        "go",
        *arguments,
    ]


def on_path(folder):
    """Returns the flags that put the agents, and the host's Node, on a sandbox's PATH."""
    node = Path(shutil.which("node")).resolve().parents[1]
    mounts = [f"--mount={path}:{path}:ro" for path in (folder, node)]
    return [*mounts, f"--env=PATH={folder}/bin:{node}/bin:/usr/bin:/bin"]


def is_aside(request):
    """Tells whether a request is not a turn of the task, such as one for a title."""
    has_tools = request.get("tools") or "input" in request
    return request.get("generate") is False or not has_tools


@dataclass(frozen=True)
class RealAgent:
    grant: str
    command: str
    """Runs a task, which is appended, without asking. `{url}` stands for the model's address."""
    env: dict[str, str]
    steps: Callable[[str, str], list]
    """Returns the model's tool calls or texts, given `app.py`'s path and the command to run."""
    answers: str = ""
    """What must be typed at the agent."""
    is_aside: Callable[[dict], bool] = field(default=is_aside)

    def run_arguments(self, folder, model, task=TASK):
        """Returns the arguments of `crenel run` that give the agent a task and the model."""
        env = [f"--env={name}={value}" for name, value in self.env.items()]
        words = [word.replace("{url}", model.url) for word in (*env, "--", *self.command.split())]
        return [*on_path(folder), *model.flags, NO_REAL_HOST, f"--grant={self.grant}", *words, task]

    def script(self, workspace, url):
        """Writes `app.py`, and returns the model's script for the task."""
        (workspace / "app.py").write_text(APP)
        left = self.steps(f"{workspace}/app.py", f"curl -sS {url}")

        def script(request):
            if self.is_aside(request):
                return Reply(text="Change the answer", model=None)
            step = left.pop(0) if left else CONCLUSION
            if isinstance(step, str):
                return Reply(text=step, model=None)
            return Reply([step], model=None)

        return script


def codex_shell(command):
    """Returns the tool call with which Codex runs a command, and waits for it."""
    arguments = f"{{cmd: {json.dumps(command)}, yield_time_ms: 30000}}"
    program = f"text((await tools.exec_command({arguments})).output)"
    return "exec", f'// @exec: {{"yield_time_ms": 60000}}\n{program}'


def _codex_patch(path):
    lines = [
        "*** Begin Patch",
        f"*** Update File: {path}",
        "@@",
        "-    return 41",
        "+    return 42",
    ]
    patch = "\n".join([*lines, "*** End Patch"])
    return "exec", f"text(await tools.apply_patch({json.dumps(patch)}))"


_AIDER_REPLY = f"""{CONCLUSION}

app.py
```python
{"<" * 7} SEARCH
    return 41
{"=" * 7}
    return 42
{">" * 7} REPLACE
```

```bash
{{command}}
```
"""

REAL_AGENTS = {
    "claude": RealAgent(
        "anthropic",
        "claude --allowedTools=Bash,Edit,Read -p",
        {"ANTHROPIC_BASE_URL": "{url}"},
        lambda path, command: [
            ("Read", {"file_path": path}),
            ("Edit", {"file_path": path, "old_string": "41", "new_string": "42"}),
            ("Bash", {"command": command}),
        ],
    ),
    "codex": RealAgent(
        "openai",
        "codex exec --skip-git-repo-check -s danger-full-access -c openai_base_url={url}/v1",
        {},
        lambda path, command: [
            codex_shell(f"cat {path}"),
            _codex_patch(path),
            codex_shell(command),
        ],
    ),
    "gemini": RealAgent(
        "gemini",
        "gemini --yolo --skip-trust --model=gemini-2.5-pro -p",
        {"GOOGLE_GEMINI_BASE_URL": "{url}", "GEMINI_CLI_AUTH_OVERRIDE": "gemini-api-key"},
        lambda path, command: [
            ("read_file", {"file_path": path}),
            (
                "replace",
                {"file_path": path, "old_string": "41", "new_string": "42", "instruction": "Fix"},
            ),
            ("run_shell_command", {"command": command}),
        ],
    ),
    # It has no tools. It finds edits and commands in a reply's text, and asks before it runs one.
    "aider": RealAgent(
        "openai",
        "aider --model=gpt-4.1 --no-git --no-analytics --no-check-update --no-show-release-notes "
        "--file=app.py -m",
        {"OPENAI_API_BASE": "{url}/v1"},
        lambda _, command: [_AIDER_REPLY.format(command=command)],
        answers="y\ny\n",
        is_aside=lambda request: "SEARCH/REPLACE" not in json.dumps(request),
    ),
    "opencode": RealAgent(
        "anthropic",
        "opencode run --model=anthropic/claude-sonnet-4-5",
        {"ANTHROPIC_BASE_URL": "{url}/v1"},
        lambda path, command: [
            ("read", {"filePath": path}),
            ("edit", {"filePath": path, "oldString": "41", "newString": "42"}),
            ("bash", {"command": command}),
        ],
    ),
    "copilot": RealAgent(
        "openai",
        "copilot --allow-all --model=gpt-4.1 -p",
        {
            "COPILOT_PROVIDER_BASE_URL": "{url}/v1",
            "COPILOT_PROVIDER_API_KEY_COMMAND": "printenv OPENAI_API_KEY",
        },
        lambda path, command: [
            ("view", {"path": path}),
            ("edit", {"path": path, "old_str": "41", "new_str": "42"}),
            ("bash", {"command": command, "description": "Report the answer"}),
        ],
    ),
}
