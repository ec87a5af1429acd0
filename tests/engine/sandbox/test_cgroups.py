"""Limits under bubblewrap, in this machine's own cgroups. tests/e2e/vm has those of v2."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from crenel.engine.sandbox.backends.bubblewrap import cgroup_delegation
from crenel.engine.util.errors import CrenelError
from support.fixtures import CRENEL, eventually
from support.zone_runs import declare

pytestmark = pytest.mark.usefixtures("bubblewrap")

NOBODY = 65534
# It reads the limits under either version, tries to raise one, and then passes each of them.
SCRIPT = """cd /sys/fs/cgroup
    show() { cat "$@" 2>/dev/null | tr '\\n' ' '; echo; }
    show memory.max memory/memory.limit_in_bytes
    show cpu.max cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us
    for file in pids.max pids/pids.max memory.events; do echo 99 >$file; done 2>/dev/null
    unshare -UC mount -t cgroup2 none /mnt 2>/dev/null && echo mounted
    show pids.max pids/pids.max
    head -c 400m /dev/zero | tail; echo "hog $?"
    for i in $(seq 40); do sleep 600 & done; echo all"""


@pytest.fixture
def cgroups():
    try:
        own = cgroup_delegation._own(["memory", "cpu", "pids"]).values()
    except CrenelError as error:
        pytest.skip(f"needs cgroups that root can write: {error}")
    if os.getuid() or not all(os.access(each.folder, os.W_OK) for each in own):
        pytest.skip("needs cgroups that root can write")


def groups_of(run_id):
    return [*Path(cgroup_delegation.TOP).rglob(f"crenel-{run_id}*")]


def test_each_limit_holds_and_the_cgroup_goes(crenel, cgroups, recorded, events):
    result = crenel("run", "--memory=64m", "--cpus=1.5", "--pids=20", "--", "sh", "-c", SCRIPT)
    lines = [line.strip() for line in result.stdout.splitlines()]
    assert lines == [str(64 << 20), "150000 100000", "20", "hog 137"], result.stderr
    assert "fork" in result.stderr and "killed at the limit of 64 MiB" in result.stderr
    assert [each["limit_bytes"] for each in events("run.out_of_memory")] == [64 << 20]
    assert not groups_of(recorded("events")[0]["run"])


def test_a_zone_has_its_own_and_a_killed_run_leaves_none(crenel, cgroups, workspace, events):
    declare(workspace, db={"command": ["sleep", "600"], "pids": "30"})
    flags = "--trust", "--backend=bubblewrap", "--isolate", "--pids=20", "-d"
    run = crenel("run", *flags, "--", "sleep", "600").stdout.strip()
    limits = {each.name: (each / "pids.max").read_text() for each in groups_of(run)}
    os.kill(events("run.started")[0]["pid"], signal.SIGKILL)
    assert limits == {f"crenel-{run}-main": "20\n", f"crenel-{run}-db": "30\n"}
    eventually(lambda: crenel("clean", "-y") and not groups_of(run))


def test_without_a_delegated_cgroup_nothing_is_run(cgroups, tmp_path, workspace):
    for path in (tmp_path, workspace):
        os.chown(path, NOBODY, NOBODY)
    # The user must read an installation and a folder that may lie in root's.
    as_user = f"""setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups
        --inh-caps=+dac_read_search --ambient-caps=+dac_read_search
        env -u DBUS_SESSION_BUS_ADDRESS -u XDG_RUNTIME_DIR HOME={tmp_path}""".split()
    command = [*as_user, *CRENEL, "run", "--memory=1g", "--cpus=1", "--", "echo", "ran"]
    result = subprocess.run(command, cwd=workspace, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (125, "")
    assert "a limit on memory or cpus: you may not write your cgroup, /sys/" in result.stderr
