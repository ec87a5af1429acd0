"""`crenel resume`, the offer of isolation, and what becomes of work that is not applied."""

import json
import re
import time

import time_machine

from crenel.engine.housekeeping import retention, unapplied
from crenel.engine.record import runs
from crenel.engine.workspace.checkpoints.garbage_collection import make_room
from crenel.engine.workspace.checkpoints.store import Store
from crenel.engine.workspace.isolated.copies import all_copies, copy_of, fresh_homes_dir
from support.checkpoints import scripted_agent
from support.grants import files_holding
from support.terminal import Terminal

SECRET = "Lp3Yw8Nf6Cs1Gj9Qa4"


def done(result):
    assert result.returncode == 0, result.stderr
    return result


def test_a_shared_run_keeps_its_options_but_no_secret_and_no_trust(
    crenel, bubblewrap, workspace, crenel_home, tmp_path, monkeypatch
):
    (workspace / "hidden").write_text("private")
    flags = "-e", "COLOUR=red", "-e", f"API_KEY={SECRET}", "--rule", 'fs deny "hidden"'
    script = "cat hidden; echo $COLOUR ${#API_KEY} $PWD; exit 3"
    first = crenel("run", *bubblewrap, *flags, "--", "sh", "-c", script)
    name = re.search(r", named ([a-z]+-[a-z]+)\n", first.stderr)[1]
    assert files_holding(crenel_home, SECRET) == []

    refused = crenel("resume", name)
    assert refused.returncode == 125 and "-e API_KEY=VALUE" in refused.stderr
    monkeypatch.setenv("API_KEY", SECRET)
    again = crenel("resume", name, cwd=tmp_path)
    assert (again.returncode, again.stdout) == (3, f"red 18 {workspace}\n")
    newest, oldest = runs.all_runs()
    assert (runs.find(name).id, newest.metadata["resumes"]) == (newest.id, oldest.id)

    (workspace / "agent.yaml").write_text("unlisted: allow\n")
    assert "not trusted" in crenel("resume", name).stderr
    live = done(crenel("resume", name, "--trust", "-d", "--", "sleep", "600")).stdout.strip()
    try:
        assert f"goes on as run {live[:8]}" in crenel("resume", oldest.id).stderr
    finally:
        crenel("stop", live)


def test_unapplied_work_stays_until_it_is_applied_or_destroyed_by_force(
    crenel, bubblewrap, workspace
):
    first = done(crenel("run", *bubblewrap, "--isolate", "--", "sh", "-c", "echo one >> log"))
    name = (older := runs.find(None)).label
    assert f"apply → crenel apply {name}" in first.stderr
    assert "in its copy" in done(crenel("resume", name)).stderr
    newer = runs.find(name)

    assert "leaving 2 runs: each has work that is not applied" in crenel("clean", "-y").stderr
    assert retention.expired(runs.all_runs(), 0, 0, time.time(), None) == []
    assert not make_room(Store(), 1, 1)
    assert done(crenel("list")).stdout.count("not applied") == 1
    assert json.loads(crenel("status", "--output=json").stdout)["unapplied"] == [newer.id]
    assert "crenel destroy --force" in crenel("destroy", name).stderr
    assert "went on with it" in crenel("destroy", "--force", older.id).stderr

    done(crenel("apply", name, "-y"))
    assert (workspace / "log").read_text() == "one\none\n"
    unapplied.tidy_copies()
    assert copy_of(newer.id)
    with time_machine.travel(time.time() + 2 * 86400):
        unapplied.tidy_copies()
    assert not all_copies()

    (workspace / "log").write_text("mine\n")
    third = done(crenel("resume", name, "--", "sh", "-c", "cat log; touch new"))
    assert third.stdout == "mine\n" and "in a new copy" in third.stderr
    done(crenel("resume", name, "--", "test", "-e", "new"))
    done(crenel("destroy", "--force", name))
    assert not all_copies() and not unapplied.awaiting_apply(runs.all_runs())
    done(crenel("clean", "-y"))
    assert not runs.all_runs() and [file.name for file in workspace.iterdir()] == ["log"]


def test_a_fresh_home_with_a_session_outlasts_the_copy(crenel, bubblewrap, origin_authority):
    start = "run", *bubblewrap, "--isolate", "--fresh-home"
    with scripted_agent(origin_authority, ["echo session > ~/file", []]) as (_, (command, *flags)):
        done(crenel(*start, *flags, "--name=talk", "--", *command))
    done(crenel(*start, "--", "true"))
    with time_machine.travel(time.time() + 2 * 86400):
        unapplied.tidy_copies()
    assert not all_copies()
    assert [home.name for home in fresh_homes_dir().iterdir()] == [runs.find("talk").id]

    assert done(crenel("resume", "talk", "--", "sh", "-c", "cat ~/file")).stdout == "session\n"
    done(crenel("destroy", *(run.id for run in runs.all_runs())))
    assert not [*fresh_homes_dir().iterdir()]


def test_a_second_run_in_a_folder_is_offered_isolation(crenel, bubblewrap, workspace):
    first = done(crenel("run", *bubblewrap, "-d", "--", "sleep", "600"))
    try:
        sharing = f"run {runs.find(None).label} works in this folder too"
        assert "this folder too" not in first.stderr
        assert sharing in done(crenel("run", *bubblewrap, "--", "true")).stderr
        with Terminal(["run", *bubblewrap, "--", "touch", "made"], workspace) as terminal:
            terminal.expect("private copy (--isolate)? [Y/n]")
            terminal.type("\r")
            terminal.expect("[a]pply")
            assert not (workspace / "made").exists()
            terminal.type("\x03")
            terminal.expect("the work is kept")
            assert terminal.exit_code() == 0
    finally:
        crenel("stop", "--all")


def test_a_stand_in_from_the_earlier_run_still_works(
    crenel, bubblewrap, workspace, origin_authority
):
    (workspace / ".env").write_text(f"API_KEY={SECRET}\n")

    def write_back():
        stand_in = re.search(r"API_KEY=([\w-]+)", json.dumps(model.requests))[1]
        assert stand_in != SECRET
        return f"echo {stand_in} > copied"

    turns = ["cat .env 2>&1", [], write_back]
    with scripted_agent(origin_authority, turns) as (model, (command, *flags)):
        done(crenel("run", *bubblewrap, *flags, "--name=talk", "--", *command))
        done(crenel("resume", "talk"))
    assert (workspace / "copied").read_text() == f"{SECRET}\n"
    assert SECRET not in json.dumps(model.requests)
