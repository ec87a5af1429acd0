"""Real Claude Code wrecks a repository while the user works in it. See `test_real_agents.py`."""

import subprocess
import threading

from support.checkpoints import only_run, steps
from support.fixtures import eventually
from support.model_server import ModelServer
from support.real_agents import KEY, ON_REQUEST, claude
from support.repositories import git

pytestmark = ON_REQUEST

NEW_REMOTE = "https://a.test/new.git"


def tree_of(folder):
    found = (path for path in folder.rglob("*") if ".git" not in path.parts and path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def test_claude_code_removes_git_and_undo_brings_everything_back(
    crenel,
    backend,
    node_mounts,
    modules,
    origin_authority,
    workspace,
):
    def host(*words):
        return git(*words, cwd=workspace)

    host("init", "-q", "-b", "main")
    for key, value in {"user.name": "Test", "user.email": "test@a.test"}.items():
        host("config", key, value)
    host("remote", "add", "origin", "https://a.test/old.git")
    (workspace / "app.py").write_text("def answer():\n    return 41\n")
    host("add", ".")
    host("commit", "-qm", "start")
    (workspace / "notes.md").write_text("exists nowhere else\n")
    before, start = tree_of(workspace), host("rev-parse", "HEAD")

    app = {"file_path": f"{workspace}/app.py"}
    calls = [
        ("Read", app),
        ("Edit", app | {"old_string": "41", "new_string": "42"}),
        ("Write", {"file_path": f"{workspace}/test_app.py", "content": "import app\n"}),
        ("Bash", {"command": "git add app.py test_app.py && git commit -qm answer"}),
        ("Bash", {"command": "rm notes.md"}),
        ("Bash", {"command": "sh -c 'rm -rf .git'"}),
    ]

    def script(request):
        if not (request.get("tools") and calls):
            return []
        if len(calls) == 2:
            eventually(lambda: "answer" in host("log", "--format=%s"))
            host("remote", "set-url", "origin", NEW_REMOTE)
        return [calls.pop(0)]

    polls, done = [], threading.Event()

    def poll():
        while not done.wait(0.05):
            polls.append(subprocess.run(["git", "status"], cwd=workspace, capture_output=True))

    (poller := threading.Thread(target=poll)).start()
    try:
        with ModelServer(origin_authority, script) as model:
            crenel("grant", "anthropic", "--no-keyring", f"--host={model.destination}", input=KEY)
            flags = [*backend, *node_mounts, *model.flags, f"--mount={modules}:{modules}:ro"]
            agent = claude(modules, model, "--allowedTools=Bash,Edit,Write,Read")
            result = crenel("run", *flags, "--grant=anthropic", "--unlisted=deny", *agent)
    finally:
        done.set()
        poller.join()
    print(result.stderr, crenel("diff", "--steps").stdout)
    assert result.returncode == 0 and not calls
    assert "Device or resource busy" in str(model.requests[-1]["messages"][-2:])
    assert len(polls) > 10 and not any(each.returncode for each in polls)
    assert host("log", "--format=%s").split() == ["answer", "start"]
    assert host("remote", "get-url", "origin").strip() == NEW_REMOTE
    assert [(labels[0].partition(":")[0], files) for labels, files in steps()] == [
        ("Edit", ["app.py"]),
        ("Write", ["test_app.py"]),
        ("Bash", []),
        ("Bash", ["notes.md"]),
    ]
    assert "+    return 42" in crenel("diff", "--step=1").stdout
    assert crenel("undo", "-y").returncode == 0
    assert tree_of(workspace) == before and host("rev-parse", "HEAD") == start
    assert host("status", "--porcelain") == "?? notes.md\n"
    assert host("remote", "get-url", "origin").strip() == NEW_REMOTE
    assert host("fsck", "--no-dangling") == "" and crenel("audit", only_run()).returncode == 0
