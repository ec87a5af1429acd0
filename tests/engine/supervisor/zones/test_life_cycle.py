"""Zones from their start to their end, and the ways in which they fail."""

import json
import os
import signal
import subprocess

import pytest

from crenel.engine.control import client
from support.backends import need
from support.fixtures import CRENEL, eventually
from support.processes import processes_with
from support.tmux import Tmux
from support.zone_runs import declare, listener, zone_events

pytestmark = pytest.mark.usefixtures("bubblewrap")


@pytest.fixture
def marker():
    """A time to sleep for, by which a process is found."""
    return f"600.{os.getpid()}{os.urandom(2)[0]}"


@pytest.mark.not_on_cluster("a zone cannot share the workspace")
def test_zones_start_in_turn_and_stop_cleanly(crenel, backend, workspace, crenel_home, recorded):
    closes = "trap 'echo closed; exit 0' TERM; echo serving"
    declare(
        workspace,
        web={"command": listener(80, closes), "listen": [80], "depends_on": ["db"]},
        db={"command": listener(5432, closes), "listen": [5432]},
        job={"command": ["sh", "-c", "sleep 0.3; date > by-zone"], "workspace": "rw", "job": True},
        mounts=["/usr:/usr:ro"] * ("--backend=docker" in backend),
    )
    script = "test -s by-zone && umask; busybox nc localhost 5432; exit 3"
    result = crenel("run", "--trust", *backend, "--", "sh", "-c", script, umask=0o027)
    assert (result.returncode, result.stdout) == (3, "0027\n"), result.stderr
    assert "zone db in " in result.stderr and "at db:5432" in result.stderr
    assert "Point the command at the zone, db:5432" in result.stderr
    assert "serving" not in result.stderr and "died" not in result.stderr
    assert [each for each in zone_events(recorded) if each[0] != "job"] == [
        *[("db", "started"), ("db", "ready"), ("web", "started"), ("web", "ready")],
        *[("main", "started"), ("main", "exited"), ("web", "exited"), ("db", "exited")],
    ]
    lines = {(line["zone"], line["line"]) for line in recorded("logs")}
    assert {("db", "serving"), ("db", "closed"), ("web", "closed"), ("main", "0027")} <= lines
    assert all("zone" in line for name in ("events", "traces") for line in recorded(name))
    (folder,) = crenel_home.glob("runs/*")
    metadata = json.loads((folder / "metadata.json").read_text())
    assert metadata["zones"][0] == "main" and len(metadata["zones"]) == 4
    assert metadata["counts"]["lines"] == len(recorded("logs"))
    assert crenel("audit", folder.name).returncode == 0
    assert not [*(crenel_home / "live").iterdir()]
    assert crenel("undo", "-y").returncode == 0 and not (workspace / "by-zone").exists()


@pytest.mark.parametrize(
    ("zone", "said"),
    [
        (
            {"command": ["sh", "-c", "curl -s b.test >/dev/null; printf '\\033[31mboom'; exit 7"]},
            [
                "its command exited 7, and did not listen on port 81\n  | boom\n",
                'allow with (under zones.bad): net allow_http "b.test',
            ],
        ),
        (
            {"command": ["sleep", "600"], "start_timeout": 0.2},
            ["it did not listen on port 81 within"],
        ),
        ({"command": ["absent"], "listen": [], "job": True}, ["exited 127\n  | ", "absent"]),
    ],
)
def test_a_zone_that_does_not_start_ends_the_run(crenel, workspace, recorded, marker, zone, said):
    declare(
        workspace,
        bad={"listen": [81]} | zone,
        slow={"command": ["sleep", marker], "listen": [82]},
        after={"command": ["true"], "depends_on": ["bad"]},
    )
    result = crenel("run", "--trust", "--backend=bubblewrap", "-d", "--", "touch", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert "zone bad did not start: " in result.stderr
    assert all(text in result.stderr for text in said), result.stderr
    assert not processes_with(marker) and not (workspace / "ran").exists()
    events = zone_events(recorded)
    assert {("bad", "failed"), ("bad", "exited"), ("slow", "exited")} <= {*events}
    assert {zone for zone, _ in events} == {"bad", "slow"}
    assert crenel("audit", recorded("events")[0]["run"]).returncode == 0


def test_a_zone_that_dies_is_reported_and_the_run_goes_on(crenel, workspace, recorded):
    dies = listener(81, "(until test -e die; do sleep 0.05; done; echo last words; kill $$) &")
    declare(workspace, db={"command": dies, "listen": [81], "workspace": "ro"})
    waits = ["sh", "-c", "until test -e go; do sleep 0.05; done"]
    run = crenel("run", "--trust", "--backend=bubblewrap", "-d", "--", *waits).stdout.strip()
    assert [zone["state"] for zone in client.status(run)["zones"]] == ["ready"]
    (workspace / "die").touch()
    eventually(lambda: client.status(run)["zones"][0]["state"] == "died")
    (workspace / "go").touch()
    result = crenel("wait", run)
    assert result.returncode == 0
    assert "zone db died after" in result.stderr and "exited 143\n  | last words" in result.stderr
    (died,) = (each for each in recorded("events") if each["level"] == "error")
    assert (died["zone"], died["event"], died["data"]["stopped"]) == ("db", "zone.exited", False)


def test_a_zone_that_ignores_its_stop_signal_is_killed(crenel, workspace, marker):
    declare(
        workspace, db={"command": listener(81, f"trap '' TERM; sleep {marker} &"), "listen": [81]}
    )
    result = crenel("run", "--trust", "--backend=bubblewrap", "--", "true")
    assert result.returncode == 0 and not processes_with(marker)
    assert "zone db was killed, as it still ran 10s after SIGTERM" in result.stderr


@pytest.mark.parametrize("starts", [True, False])
def test_ctrl_c_kills_only_a_zone_that_is_slow_to_stop(workspace, tmp_path, recorded, starts):
    need("tmux")
    declare(
        workspace,
        db={"command": listener(81, "trap 'echo saved; exit 0' TERM"), "listen": [81]},
        app={"command": listener(82, "trap '' TERM"), "listen": [82], "depends_on": ["db"]},
        job={"command": [str(starts).lower()], "job": True, "depends_on": ["app"]},
    )
    command = [*CRENEL, "run", "--trust", "--backend=bubblewrap", "--", "true"]
    with Tmux(tmp_path / "tmux", ["sh", "-mc", '"$@"; exit', "sh", *command], workspace) as tmux:
        tmux.expect("waiting for zone app to stop; Ctrl-C" if starts else "Ctrl-C kills them")
        tmux.press("C-c")
        tmux.expect("zone app was killed at your request" if starts else "zone job did not start")
        tmux.expect(f"\nexited {0 if starts else 125}")
    assert ("db", "saved") in {(line["zone"], line["line"]) for line in recorded("logs")}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_start_that_is_given_up_stops_the_zones(workspace, crenel_home, recorded, marker, number):
    declare(workspace, db={"command": ["sleep", marker], "listen": [81]})
    command = [*CRENEL, "run", "--trust", "--backend=bubblewrap", "--", "touch", "ran"]
    with subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL) as process:
        eventually(lambda: processes_with(marker) and [*crenel_home.glob("runs/*/metadata.json")])
        process.send_signal(number)
    eventually(lambda: recorded("events")[-1]["event"] == "run.exited")
    assert zone_events(recorded) == [("db", "started"), ("db", "exited")]
    assert not processes_with(marker) and not (workspace / "ran").exists()


def test_a_killed_supervisor_leaves_no_zone(crenel, backend, workspace, recorded, marker):
    mounts = ["/usr:/usr:ro"] * ("--backend=docker" in backend)
    shared = {} if "--backend=kubernetes" in backend else {"workspace": "rw"}
    declare(workspace, db={"command": ["sleep", marker]} | shared, mounts=mounts)
    assert crenel("run", "--trust", *backend, "-d", "--", "sleep", "600").returncode == 0
    eventually(lambda: processes_with(marker))
    os.kill(recorded("events")[0]["data"]["pid"], signal.SIGKILL)
    eventually(lambda: not processes_with(marker))
