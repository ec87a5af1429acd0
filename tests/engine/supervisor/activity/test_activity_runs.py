"""A run's state, notifications, title and live screen, in real sandboxes."""

import json
import shlex

import pytest

from crenel.engine.control import activity
from crenel.engine.record import runs
from crenel.engine.view.overview import read_overview
from support.activity import ActivityLog, screen_with
from support.backends import need
from support.fixtures import CRENEL, eventually
from support.model_server import ModelServer, Reply
from support.repositories import git
from support.terminal import Terminal
from support.tmux import Tmux

SECRET = "s3cr3t-Value-0f-the-d0tenv-file"
# It asks before it runs the model's command, and has a spinner and a server in the background.
AGENT = r"""
ask() { curl -s "$MODEL" -d "{\"model\": \"m\", \"tools\": [{}], \"messages\": [$1]}"; }
(while sleep 0.2; do printf '\033[2;1H%s' $((++frame)); done) &
printf '\033[?1049h\033[1;31mready\033[m\033[3;1H%s' "$(cat .env)"
read -r task
asked="{\"role\": \"user\", \"content\": \"$task\"}"
reply=$(ask "$asked")
read -r
sh -c "$COMMAND"
id=${reply#*\"toolu_}
said="{\"role\": \"assistant\", \"content\": \"Working.\"}"
result="{\"type\": \"tool_result\", \"tool_use_id\": \"toolu_${id%%\"*}\", \"content\": \"ok\"}"
ask "$asked, $said, {\"role\": \"user\", \"content\": [$result]}" >/dev/null
read -r
"""


@pytest.fixture
def notices(tmp_path, configure):
    """Returns what the notify program has been given, as (message, JSON) for each start."""
    file = tmp_path / "notices"
    script = f'printf "%s\\t%s\\n" "$1" "$(cat)" >>{file}'
    configure(f"notify: {json.dumps(['sh', '-c', script, 'notify', '{message}'])}")
    file.touch()

    def read():
        pairs = (line.split("\t") for line in file.read_text().splitlines())
        return [(message, json.loads(notice)) for message, notice in pairs]

    return read


def test_an_agents_states_are_pushed_and_notified_once_each(
    crenel, backend, workspace, origin_authority, site, notices
):
    git("init", "-q", "--initial-branch=topic", cwd=workspace)
    (workspace / ".env").write_text(f"API_KEY={SECRET}\n")
    (workspace / "agent").write_text(AGENT)
    command = f"git checkout -qb fix; curl -s {site.url()}; seq 3 >new"
    replies = [Reply([("Bash", {"command": command})], "Working."), Reply(text="Push `$(id)`?")]
    with ModelServer(origin_authority, lambda _: replies.pop(0)) as model:
        flags = [*backend, *model.flags, *site.known, "--name=fixer", f"--env=COMMAND={command}"]
        flags.append(f"--env=MODEL={model.url}/v1/messages")
        with Terminal(["run", *flags, "--", "bash", "agent"], workspace) as terminal:
            terminal.expect("ready")
            log = ActivityLog((run := runs.find(None)).id)
            rows = screen_with(run.id, "API_KEY")["rows"]
            assert rows[0].startswith("\x1b[0m\x1b[1m\x1b[38;5;1mready") and len(rows) == 40
            assert rows[2] == "API_KEY=[REDACTED]"

            terminal.type(f"Use {SECRET}\r")
            asks = log.expect(state="waiting", action=f"Bash: {command}")
            assert asks["task"].startswith("Use crenel_secret_")
            eventually(lambda: len(notices()) == asks["needs"])
            terminal.type("\r")
            log.expect(state="approval", branch="fix", project="workspace")
            eventually(lambda: terminal.text() and "Request waits" in terminal.screen.title)
            eventually(lambda: len(notices()) == asks["needs"] + 1)
            crenel("approve", "fixer", site.destination)
            log.expect(state="waiting", said="Push $(id)?", files=1, added=3, removed=0)
            eventually(lambda: terminal.text() and not terminal.screen.title)
            eventually(lambda: read_overview(run).state == "waiting")
            eventually(lambda: notices() and notices()[-1][1]["said"])
            terminal.type("\r")
            if "--backend=kubernetes" in backend:  # It works in a copy.
                terminal.expect("[a]pply")
                terminal.type("a\r")
            assert terminal.exit_code() == 0
    told = notices()[-3:]
    assert [message for message, _ in told] == [
        f"Crenel: fixer in workspace: waiting for you: Bash: {command}",
        f"Crenel: fixer in workspace: waiting for approval: {site.destination}",
        "Crenel: fixer in workspace: waiting for you: Push $(id)?",
    ]
    assert len(notices()) == log.records[-1]["needs"]
    assert told[1][1].items() >= {"run": run.id, "state": "approval", "attached": True}.items()
    assert SECRET not in str(notices()) + (run.folder / "activity.json").read_text()
    assert read_overview(runs.find(None)).state == "ended"  # The summary has been seen.


def test_ended_runs_ask_for_a_review_until_they_get_it(crenel, workspace, notices):
    def ended(script, *flags):
        crenel("run", *flags, "--", "sh", "-c", script)
        return read_overview(runs.find(None))

    (workspace / "kept").write_text("1\n2\n")
    shared = ended("echo 3 >kept; /bin/sleep 0")
    assert (shared.state, shared.added, shared.removed) == ("review", 1, 2)
    assert shared.action == "sleep 0"
    activity.mark_reviewed(runs.find(None).folder)
    assert read_overview(runs.find(None)).state == "ended"
    crenel("undo", "-y")
    assert read_overview(runs.find(None)).state_words == "undone"
    assert ended("exit 3").state == "failed"
    assert ended("exit 4", "--notify=").state == "failed"
    eventually(lambda: len(notices()) == 2)
    assert {notice["state"] for _, notice in notices()} == {"review", "failed"}

    assert ended("echo 4 >>kept", "--isolate", "--name=apart").state == "review"
    first = runs.find("apart")
    crenel("resume", "apart", "--", "sh", "-c", "echo 5 >other; sed -i s/4/6/ kept")
    resumed = read_overview(runs.find("apart"))
    assert (read_overview(first).state, resumed.state, resumed.added) == ("ended", "review", 2)
    assert crenel("apply", "apart", "-y").returncode == 0
    assert read_overview(runs.find("apart")).state_words == "applied"
    crenel("undo", "apart", "-y")
    undone = read_overview(runs.find("apart"))
    assert (undone.state_words, undone.needs_you) == ("undone", False)

    (first.folder / "activity.json").write_text('{"state": 1}')
    assert read_overview(first).project == "workspace"


def test_a_person_who_is_away_is_asked_once_for_a_destination(crenel, site, notices):
    status = f"curl -so /dev/null -w '%{{http_code}} ' {site.url()}"
    flags = [*site.known, "--name=away"]
    crenel("run", "-d", *flags, "--", "sh", "-c", status)
    eventually(notices)
    assert notices()[0][0].endswith(f"waiting for approval: {site.destination}")
    crenel("approve", "away", site.destination, "--scope=once")
    eventually(lambda: site.requests)

    crenel("run", *flags, "--ask-timeout=0.3", "--", "sh", "-c", f"{status}; {status}; true")
    events = (runs.find("away").folder / "events.jsonl").read_text()
    assert events.count("asking about") == 1 and len(site.requests) == 1


def test_a_sandbox_cannot_choose_the_notify_program(crenel, workspace):
    (program := workspace / "tell").write_text(f"#!/bin/sh\ntouch {workspace}/told\n")
    program.chmod(0o755)
    result = crenel("run", f"--notify={program} {{message}}", "--", "false")
    assert f"you will not be notified: the sandbox can write to {program}" in result.stderr
    assert not (workspace / "told").exists()
    (workspace / "agent.yaml").write_text("notify: [id]\n")
    refused = crenel("run", "--trust", "--", "true")
    assert refused.returncode and "notify" in refused.stderr


def test_tmux_shows_a_waiting_request_over_the_commands_title(crenel, workspace, site, tmp_path):
    need("tmux")
    script = rf"""
        printf '\033[?1049h'; read _; curl -s {site.url()}; read _; curl -s {site.url("/b")} &
        read _; printf '\033]0;its own\007retitled'; wait; read _
    """
    run = shlex.join([*CRENEL, "run", *site.known, "--", "sh", "-c", script])
    command = ["sh", "-c", rf"printf '\033]2;before\007'; {run}"]
    with Tmux(tmp_path / "tmux", command, workspace) as tmux:
        waits = f"[!] Request waits: {site.destination} (Ctrl-])"
        for answered in ("before", "its own"):
            tmux.press("Enter")
            eventually(lambda: tmux.title() == waits)
            if answered == "its own":
                tmux.press("Enter")
                tmux.expect("retitled")
                eventually(lambda: tmux.title() == waits)
            crenel("approve", runs.find(None).id, site.destination, "--scope=once")
            eventually(lambda answered=answered: tmux.title() == answered)
        tmux.press("Enter")
        tmux.expect("exited 0")


def test_a_line_that_changes_in_several_steps_counts_once(crenel, workspace):
    script = "for n in 1 2 3; do printf 'same\\n%s\\n' $n >file; touch $n; read _; done; rm 1 2 3"
    with Terminal(["run", "--", "sh", "-c", script], workspace) as terminal:
        terminal.expect("detaches")
        log = ActivityLog(runs.find(None).id)
        for files in (2, 3, 4):
            log.expect(files=files, added=2, removed=0)
            terminal.type("\r")
        assert terminal.exit_code() == 0
    ended = read_overview(runs.find(None))
    assert (ended.files, ended.added, ended.removed) == (1, 2, 0)
