"""The commands in the README and the guides work, and print what those pages show.

The sandboxes, the terminal and all of Crenel are real. These stand in for the rest:

- `support/guide_agent.py` for Claude Code, and a scripted model for Anthropic's,
- a server on loopback for example.com, and
- images made from this machine's files for the official ones.

The commands that install Crenel are left to `.ci/package`, and the CI job to `test_ci_guide.py`.
"""

import json
import os
import re
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

from support import guide_agent
from support.backends import SYSTEM_PYTHON, need
from support.cluster.access import TOOLS
from support.fixtures import CRENEL
from support.model_server import ModelServer, Reply, Usage
from support.origins import Origin
from support.pages import BLOCK, PASTED_SECRET, follow
from support.repositories import git
from support.service_images import postgres_image

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in (ROOT / "README.md", *ROOT.glob("docs/guides/*.md"))}
PLAIN_GUIDES = ("first-run", "review-and-undo", "several-agents", "blocked")

STRIPE_KEY = "q7Vd2mXk9RtB4nLw8ZcH3jPf"
PROJECT = {
    ".gitignore": ".env\nnotes/\n",
    ".env": f"STRIPE_KEY={STRIPE_KEY}\n",
    "README.md": "# shop\n",
    "notes/todo.txt": "Ask about refunds\n",
    "price.py": "def total(price):\n    return int(price * 1.2)\n",
}
# The model's turns for each task. The last is its conclusion.
TASKS = {
    "Fix the rounding bug": [
        ("Read", {"file_path": "price.py"}),
        ("Edit", {"file_path": "price.py", "old_string": "int(", "new_string": "round("}),
        ("Bash", {"command": "rm -r notes"}),
        "Totals are now rounded. I also tidied up.",
    ],
    "Write the README": [("Bash", {"command": "echo 'Prices include tax.' >>README.md"}), "Done."],
    "Add a licence": [("Bash", {"command": "echo MIT >LICENSE"}), "Done."],
    "Check my settings": [("Read", {"file_path": ".env"}), "They look right."],
}


def script(project, request):
    task, *later = request["messages"]
    turn = TASKS[task["content"]][len(later) // 2]
    if turn[0] == "Edit":  # Claude Code's tools take absolute paths.
        turn = "Edit", turn[1] | {"file_path": str(project / turn[1]["file_path"])}
    said = {"text": turn} if isinstance(turn, str) else {"text": "", "calls": [turn]}
    return Reply(**said, model=None, usage=Usage(12_000, 100, 11_000, 0))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Makes a reader's home, with the project ~/shop, and `crenel` and `claude` on the PATH."""
    agent = Path(guide_agent.__file__).read_text()
    programs = {
        "crenel": f'#!/bin/sh\nexec {shlex.join(CRENEL)} "$@"\n',
        "claude": f"#!{SYSTEM_PYTHON} -I\n{agent}",
    }
    files = {f".local/bin/{name}": text for name, text in programs.items()}
    home = tmp_path / "home"
    for name, text in (files | {f"shop/{name}": text for name, text in PROJECT.items()}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o755 if name in files else 0o644)
    (home / ".gitconfig").write_text("[user]\nname = You\nemail = you@example.test\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{sys.base_prefix}/bin:/usr/bin:/bin")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    for name in [name for name in os.environ if re.match("ANTHROPIC_|CLAUDE_|XDG_|PIP_", name)]:
        monkeypatch.delenv(name)
    for arguments in ("init -q -b main", "add .", "commit -qm Start"):
        git(*arguments.split(), cwd=home / "shop")
    return home / "shop"


@pytest.fixture
def read(bubblewrap, project, origin_authority, configure, crenel, in_process, crenel_home):
    """Follows a page, and returns the bodies of what the model and the web server were sent."""
    need("curl", "git")
    with (
        ModelServer(origin_authority, partial(script, project)) as model,
        Origin(origin_authority, "web.test") as web,
    ):
        configure("add_hosts: [model.test:127.0.0.1, web.test:127.0.0.1]")
        # A later `crenel grant anthropic` keeps this host.
        crenel("grant", "anthropic", f"--host={model.destination}", input="an-earlier-made-up-key")
        configure(f"env: {{ANTHROPIC_BASE_URL: {model.url}}}")

        def run(name, **real_names):
            real_names |= {
                r"api\.anthropic\.com(:443)?": model.destination,
                r"example\.com(:443)?": web.destination,
                r"/home/you/\.(config|local/state)/crenel": str(crenel_home),
                "/home/you": str(project.parent),
            }
            follow(PAGES[name], project, real_names)
            return json.dumps(model.requests), web.requests

        yield run
        in_process("stop", "--all")


def test_the_readme(read, project):
    read("README")
    assert {name: (project / name).read_text() for name in PROJECT} == PROJECT


@pytest.mark.parametrize("name", PLAIN_GUIDES)
def test_a_guide(read, name):
    read(name)


def test_the_guide_to_secrets(read):
    to_model, to_server = read("secrets")
    assert "STRIPE_KEY=crenel_secret_" in to_model and STRIPE_KEY not in to_model
    assert [each.headers["Authorization"] for each in to_server] == [f"Bearer {PASTED_SECRET}"]


def test_the_guide_to_services(read):
    need("psql")
    read("services", **{"postgres:17": postgres_image()})


def test_the_guide_to_a_cluster(kubernetes, system_image, namespace, read, project):
    namespace.connect(user="admin")
    (programs := project.parent / ".local/bin").joinpath("kubectl").symlink_to(
        TOOLS / "bin/kubectl"
    )
    with_agent = f"-m {programs}/claude:/agent/claude:ro -e PATH=/agent:/usr/bin:/bin"
    names = {"(?<=--namespace )agents": namespace.name}
    read("cluster", **names, **{"my-registry/agent": f"{system_image} {with_agent}"})


@pytest.mark.parametrize(
    "example", ["$ echo a\nb", "$ seq 2\n1", "$ seq 3\n...\n2", "$ false", "$ true\nGo? [y/N] y"]
)
def test_a_page_that_is_wrong_fails(tmp_path, example):
    (page := tmp_path / "page.md").write_text(f"```console\n{example}\n```\n")
    with pytest.raises(AssertionError, match="but exits"):
        follow(page, tmp_path, {})


def test_no_page_and_no_command_is_left_out():
    assert PAGES.keys() == {"README", *PLAIN_GUIDES, "secrets", "services", "cluster", "ci"}
    blocks = (block for page in PAGES.values() for block in BLOCK.findall(page.read_text()))
    assert not [text for kind, _, text in blocks if kind == "sh" and re.search("(?m)^crenel", text)]


def test_the_readme_and_the_guides_stay_short():
    assert sum(len(page.read_text().split()) for page in PAGES.values()) < 5300
