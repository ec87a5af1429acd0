"""Which runs are pruned, what is left of them, and the commands that remove and keep runs."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from crenel.engine.audit.verify import verify_run
from crenel.engine.housekeeping import background, retention
from crenel.engine.record import runs
from crenel.engine.record.removals import seals_file
from crenel.engine.util import paths
from crenel.engine.util.clock import timestamp
from crenel.engine.util.errors import CrenelError
from support.fixtures import CRENEL, eventually
from support.records import crash, sample_run, start_run
from support.terminal import Terminal

DAY = 86400


def rewrite(folder, **fields):
    file = folder / "metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def ended(days_ago=0.0, **options):
    recorder = sample_run(**options)
    if days_ago:
        rewrite(recorder.folder, started_at=timestamp(time.time() - days_ago * DAY))
    return recorder.run_id


@pytest.fixture
def ten_newer():
    """Ten runs that have just ended, so that their project's older ones can be pruned."""
    first = sample_run().folder
    copies = [shutil.copytree(first, paths.run_dir(os.urandom(16).hex())) for _ in range(9)]
    return {folder.name.removeprefix("run_") for folder in (first, *copies)}


def listed():
    return {run.id for run in runs.all_runs()}


def seals():
    return [json.loads(line) for line in seals_file().read_text().splitlines()]


def configure(text):
    paths.write_private(paths.config_dir() / "config.yaml", text.encode())


def test_the_default_is_fourteen_days_from_the_end(crenel, ten_newer):
    old, young, long = ended(14.1), ended(13.9), sample_run(age=30 * DAY).run_id
    assert crenel("logs", "prune").stdout.startswith("Removed 1 run;")
    assert listed() == {young, long, *ten_newer}
    assert [entry["id"] for entry in seals()] == [old]
    assert len(os.listdir(paths.runs_dir())) == 12


def test_the_default_is_the_newest_two_hundred_in_bounded_batches(crenel):
    first = sample_run().folder
    ids = [f"{number:032x}" for number in range(310)]
    for number, run_id in enumerate(ids):
        copy = shutil.copytree(first, paths.run_dir(run_id))
        rewrite(copy, started_at=timestamp(time.time() - number * 60))
    shutil.rmtree(first)
    assert retention.prune_batch(14, 200) == retention.BATCH
    assert listed() == set(ids[: -retention.BATCH])
    assert json.loads(crenel("logs", "prune", "--output=json").stdout) == {"removed": 60}
    assert listed() == set(ids[:200])


@pytest.mark.parametrize("command", [["logs", "prune"], ["clean", "-y"]])
def test_running_kept_and_later_runs_stay(crenel, command):
    running, kept, later, _ = start_run(age=99 * DAY), ended(99), ended(99), ended(99)
    rewrite(paths.run_dir(later), format=99)
    os.utime(paths.run_dir(later), (0, 0))
    configure("logs: {keep_runs: 1}")
    stays = {running.run_id, later, *[ended()] * (command[0] == "logs")}
    assert crenel("keep", kept).returncode == 0
    assert crenel(*command).returncode == 0
    assert listed() == {*stays, kept}
    assert crenel("keep", "--undo", kept).returncode == 0
    crenel(*command)
    assert listed() == stays


def test_the_count_is_per_project_and_a_repository_is_one_project(tmp_path):
    for folder in ("busy/.git", "busy/src", "quiet"):
        (tmp_path / folder).mkdir(parents=True)
    quiet = ended(3, cwd=str(tmp_path / "quiet"))
    ended(2, cwd=str(tmp_path / "busy/src"))
    busy = {ended(1, cwd=str(tmp_path / "busy")) for _ in range(2)}
    odd = ended(4, cwd="/a\0b")
    assert retention.prune(14, 2) == 1
    assert listed() == {quiet, odd, *busy}


def test_a_projects_newest_ten_stay_when_the_clock_jumps(ten_newer, monkeypatch):
    ended(1)
    other, later = ended(2, cwd="/other"), time.time() + 15 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    assert retention.prune(14, 200) == 1
    assert listed() == {other, *ten_newer}


def test_naming_a_removed_run_says_when_and_why(crenel, ten_newer):
    def error(reference):
        result = crenel("audit", reference)
        assert result.returncode == 2
        return result.stderr

    seals_file().write_text('{"id":"0abc","removed_at":"2026-01-02T12:00:00.000Z"}\n[]\n{"id":"\n')
    ended(21, name="nightly")
    old, surplus = ended(20, name="nightly"), ended(1)
    assert (retention.prune(14, 200), retention.prune(14, 10)) == (2, 1)
    retention.destroy_run(runs.find(destroyed := ended()))
    when = r"was removed on \d{4}-\d\d-\d\d \d\d:\d\d"
    assert re.search(rf"{old[:8]} \(nightly\) {when}: .* 14 days .*keep_days", error("nightly"))
    assert re.search(f"{when}: .* 10 runs .*keep_runs", error(surplus[:8]))
    assert re.search(f"{when}: .*crenel destroy", error(destroyed))
    assert "run 0abc was removed on 2026-01-0" in error("0ab")
    assert "no run matches" in error("night")


def test_a_kept_run_takes_no_place_and_still_verifies():
    other, kept = ended(1), runs.find(ended())
    retention.set_kept(kept, True)
    assert retention.prune(14, 1) == 0
    assert listed() == {other, kept.id}
    assert verify_run(kept.folder).verdict == "intact"


def test_the_seal_outlasts_the_run_and_audit_leads_to_it(crenel, ten_newer):
    recorder = sample_run(command=["echo", "private words"])
    seal = verify_run(recorder.folder).seal
    rewrite(recorder.folder, started_at=timestamp(time.time() - 20 * DAY))
    retention.prune(14, 200)
    (entry,) = seals()
    assert (entry["seal"], entry["kind"]) == (seal, "seal")
    statement, signature = seal[:-129], seal[-129:-1]
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(entry["public_key"]))
    key.verify(bytes.fromhex(signature), statement.encode())
    assert "private" not in seals_file().read_text()
    assert seals_file().stat().st_mode & 0o077 == 0
    result = crenel("audit", recorder.run_id[:8])
    assert result.returncode == 2 and str(seals_file()) in result.stderr


def test_crashed_and_damaged_runs_are_pruned_like_the_rest(crenel):
    crash(crashed := start_run(age=20 * DAY))
    for file in crashed.folder.iterdir():
        os.utime(file, (0, 0))
    broken, good = paths.run_dir(ended()), ended()
    (newer := paths.run_dir(ended())).joinpath("metadata.json").write_text("junk")
    for name in ("metadata.json", "logs.db"):
        (broken / name).write_bytes(b"\xff junk")
    os.utime(broken, (0, 0))
    seals_file().write_text('{"id":"torn')
    assert len(crenel("clean", "--dry-run", "--output=json").stdout.splitlines()) == 4
    assert crenel("status").returncode == 0
    assert retention.prune(14, 1) == 2
    assert listed() == {good, newer.name.removeprefix("run_")}
    whole = seals_file().read_text().splitlines()[1:]
    assert [json.loads(line)["kind"] for line in whole] == [None, "checkpoint"]


def test_a_closed_run_stays_and_holds_no_other_up(bubblewrap):
    def crenel(*arguments):
        unprivileged = ["bwrap", "--dev-bind", "/", "/", "--cap-drop", "ALL"]
        return subprocess.run([*unprivileged, *CRENEL, *arguments], capture_output=True, text=True)

    _, closed = ended(), ended()
    paths.run_dir(closed).chmod(0)
    result = crenel("clean", "--yes")
    assert result.returncode == 0 and "it cannot be read" in result.stderr
    assert listed() == {closed}
    assert crenel("destroy", "--force", closed).returncode == 0
    assert os.listdir(paths.runs_dir()) == []


def test_pruning_needs_room_for_the_seal_but_destroy_does_not(ten_newer):
    old = ended(20)
    seals_file().mkdir()
    with pytest.raises(OSError):
        retention.prune(14, 200)
    retention.destroy_run(runs.find(old))
    assert listed() == ten_newer


def test_an_interrupted_removal_is_unseen_and_finished_later(crenel, ten_newer):
    ended(20)
    retention.prune_batch(14, 200)
    assert listed() == ten_newer and len(os.listdir(paths.runs_dir())) == 11
    crenel("logs", "prune")
    assert len(os.listdir(paths.runs_dir())) == 10 and len(seals()) == 1


def test_ten_prunes_at_once_remove_each_run_once(ten_newer):
    old = {ended(20) for _ in range(30)}
    command = [*CRENEL, "logs", "prune", "--output=json"]
    prunes = [subprocess.Popen(command, stdout=PIPE) for _ in range(10)]
    assert sum(json.loads(each.communicate()[0])["removed"] for each in prunes) == 30
    assert sorted(entry["id"] for entry in seals()) == sorted(old)
    assert set(os.listdir(paths.runs_dir())) == {f"run_{each}" for each in ten_newer}


def test_a_start_prunes_and_the_summary_says_so(crenel, crenel_home, workspace, bubblewrap):
    configure("logs: {keep_runs: 2}")
    *_, newest = (ended(days, cwd=str(workspace)) for days in (3, 2, 1))
    elsewhere = {ended(4), ended(5)}
    command = [*CRENEL, "run", *bubblewrap, "--", "cat"]
    run = subprocess.Popen(command, cwd=workspace, stdin=PIPE, stderr=PIPE, text=True)
    tally = crenel_home / "pruned.tally"
    eventually(lambda: tally.exists() and tally.read_bytes())
    assert "2 old runs removed" in run.communicate("")[1]
    assert len(listed()) == 4 and {newest, *elsewhere} < listed()
    assert background.take_pruned_count() == 0


def test_a_start_soon_after_a_round_needs_a_reason_for_another(crenel_home, monkeypatch):
    monkeypatch.setattr(background.spawn, "start", lambda work: work() or 1)
    monkeypatch.setattr(os, "nice", lambda _: 0)
    stamp = crenel_home / "tidied"

    def tidies(makes_copy=False):
        return bool(background.start_if_due(Path("/project"), makes_copy=makes_copy))

    assert [tidies(), tidies(), tidies(makes_copy=True)] == [True, False, True]
    for offset in (-background.INTERVAL, 3600):
        os.utime(stamp, (0, time.time() + offset))
        assert [tidies(), tidies()] == [True, False]
    (paths.make_private(paths.live_dir("0" * 32)) / "claimed").touch()
    assert [tidies(), tidies()] == [True, False]
    for _ in range(retention.BATCH + 2):
        ended(1)
    configure("logs: {keep_runs: 1}")
    for file, age in ((stamp, 20), (crenel_home / "config.yaml", 10)):
        os.utime(file, (0, time.time() - age))
    assert [tidies(), tidies(), tidies()] == [True, True, False]
    assert not listed()


def test_a_run_that_outruns_its_own_pruning_is_not_pruned():
    configure("logs: {keep_runs: 1}")
    ended(1)
    began = time.time() - 60
    quick = ended()
    background._tidy(began, Path("/project"))
    assert listed() == {quick}


def test_a_run_never_waits_for_pruning(crenel, bubblewrap):
    with retention.exclusive():
        assert crenel("run", *bubblewrap, "--", "true").returncode == 0


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "many", "9" * 5000], ids=lambda text: text[:5])
def test_a_bad_limit_removes_nothing(crenel, value):
    old = ended(20)
    configure(f"logs: {{keep_days: {value}}}")
    result = crenel("logs", "prune")
    assert result.returncode == 2 and "config.yaml:1" in result.stderr
    assert listed() == {old}


@pytest.mark.parametrize("key", ["keep_days", "keep_runs", "max_run_mb"])
def test_a_project_cannot_set_the_limits(crenel, workspace, key):
    (workspace / "agent.yaml").write_text(f"logs: {{{key}: 1}}")
    assert "only your own config.yaml" in crenel("run", "--trust", "--", "true").stderr


def test_destroy_refuses_a_running_run_and_needs_force_for_a_kept_one(crenel):
    running, kept, other = start_run(), ended(name="evidence"), ended()
    crenel("keep", "evidence")
    assert "crenel stop" in crenel("destroy", "--force", running.run_id).stderr
    assert "is kept" in crenel("destroy", "evidence").stderr
    assert crenel("destroy", other, "no-such-run").returncode == 2
    assert listed() == {running.run_id, kept, other}
    assert crenel("destroy", "--force", "evidence", kept, other).returncode == 0
    assert listed() == {running.run_id}


def test_a_run_is_judged_as_it_is_at_its_removal():
    run = runs.find(ended())
    retention.set_kept(run, True)
    with pytest.raises(CrenelError, match="is kept"):
        retention.destroy_run(run)
    retention.destroy_run(run, force=True)
    with pytest.raises(CrenelError, match="just been removed"):
        retention.set_kept(run, True)


def test_removing_a_linked_run_leaves_what_it_points_to(tmp_path):
    folder = paths.run_dir(ended())
    folder.symlink_to(archive := folder.rename(tmp_path / "archive"))
    retention.destroy_run(runs.find(None))
    assert os.listdir(paths.runs_dir()) == [] and (archive / "logs.db").exists()


@pytest.mark.parametrize(("answer", "left", "code"), [("\r", 1, 1), ("y\r", 0, 0)])
def test_clean_asks_at_a_terminal(workspace, answer, left, code):
    ended()
    with Terminal(["clean"], workspace) as terminal:
        terminal.expect("Go on? [y/N]")
        terminal.type(answer)
        assert terminal.exit_code() == code
    assert len(listed()) == left


@pytest.mark.parametrize("piped", ["n\n", "y\n", ""])
def test_clean_removes_nothing_where_it_cannot_ask(crenel, piped):
    run = ended()
    result = crenel("clean", input=piped)
    assert result.returncode == 2 and "Add -y" in result.stderr
    assert listed() == {run}


@pytest.mark.parametrize("command", [["export", "--har"], ["audit", "--export"]])
def test_an_export_replaces_a_file_only_after_a_yes(crenel, workspace, command):
    ended()
    (file := workspace / "notes").touch()
    assert crenel(*command, "notes").returncode == 0
    file.write_text("mine")
    result = crenel(*command, "notes")
    assert result.returncode == 2 and "notes exists already" in result.stderr
    with Terminal([*command, "notes"], workspace) as terminal:
        terminal.expect("Go on? [y/N]")
        terminal.type("\r")
        assert terminal.exit_code() != 0
    assert file.read_text() == "mine"
    assert crenel(*command, "notes", "-y").returncode == 0
    assert json.loads(file.read_text())


def test_status_counts_runs_and_bytes(crenel, crenel_home, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    _running, kept = start_run(), ended()
    crenel("keep", kept)
    home = paths.make_private(crenel_home / "projects/one/home")
    (home / "cache").write_bytes(os.urandom(1_000_000))
    os.link(home / "cache", home / "again")
    (home / "outside").symlink_to("/usr")
    status = json.loads(crenel("status", "--output=json").stdout)
    assert (status["runs"], status["kept"]) == ({"running": 1, "exited": 1, "crashed": 0}, [kept])
    assert 1_000_000 <= status["bytes"]["project_homes"] < 1_100_000
    shown = crenel("status").stdout
    assert "Images: unknown, since no Docker engine answers\n" in shown
    assert "  Project homes: 1.0 MB" in shown
