"""Limits under bubblewrap with cgroup v2: Crenel runs in the VM, as an ordinary user."""
# ruff: noqa: F401, F811

import pytest

from tests.e2e.vm.test_security_modules import installation, machine, pytestmark

TOP = "/sys/fs/cgroup"
# The container's processes leave its top cgroup, and the user is given one below it.
DELEGATE = f"""cd {TOP}; mkdir init user
    for pid in $(cat cgroup.procs); do echo $pid >init/cgroup.procs || true; done 2>/dev/null
    echo "$0" >cgroup.subtree_control
    chown 1000:1000 user user/cgroup.procs user/cgroup.subtree_control user/cgroup.threads
    mkdir -p /run/systemd/system /run/user/1000; chown 1000:1000 /run/user/1000
    echo 0123456789abcdef0123456789abcdef >/etc/machine-id; echo user:x:1000: >/etc/group"""
AS_USER = f"""echo $$ >{TOP}/$0/cgroup.procs; cd /home/user/project
    export HOME=/home/user XDG_RUNTIME_DIR=/run/user/1000
    exec setpriv --reuid=1000 --regid=1000 --clear-groups sh -c "$1" 2>&1"""
INSIDE = f"""cd {TOP}; echo 99 >pids.max; cat memory.max memory.swap.max cpu.max pids.max
    head -c 400m /dev/zero | tail; echo "hog $?"
    for i in $(seq 40); do sleep 600 & done; echo all"""
CRENEL = "python3 -I -m crenel.app"
RUN = f"{CRENEL} run --memory=96m --cpus=0.9 --pids=20 -- sh -c '{INSIDE}'"


@pytest.fixture
def user(machine):
    """Delegates a cgroup with these controllers. Returns a function that runs a user's script."""

    def delegate(controllers="+cpu +memory +pids"):
        machine("sh", "-ec", DELEGATE, controllers)
        return lambda script, cgroup="user": machine("sh", "-c", AS_USER, cgroup, script)

    return delegate


def check_limits(output):
    assert f"{96 << 20}\n0\n90000 100000\n20\n" in output and "hog 137" in output, output
    assert "Read-only" in output and "fork" in output and "all\n" not in output, output
    assert "killed at the limit of 96 MiB" in output, output


def test_in_a_cgroup_of_the_users_own_which_is_left_as_it_was(user):
    after = f"cat /proc/self/cgroup {TOP}/user/cgroup.subtree_control; find {TOP}/user/* -type d"
    output = user()(f"{RUN}; echo after; {after}")
    check_limits(output)
    assert output.endswith("after\n0::/user\n"), output


def test_in_a_scope_that_the_users_systemd_makes_and_removes(user):
    script = f"""/usr/lib/systemd/systemd --user >/dev/null 2>&1 &
        until busctl --user call org.freedesktop.systemd1 / org.freedesktop.DBus.Peer Ping
        do sleep 1; done 2>/dev/null
        cat >run <<'END'\n{RUN}\nEND
        systemd-run --user --scope --unit=terminal sh -c 'sh run; cat /proc/self/cgroup'
        run=$(systemd-run --user --scope {CRENEL} run -d --pids=20 -- sleep 600)
        find {TOP} -name "crenel-$run"
        kill -9 $({CRENEL} list --output=json | grep $run | sed 's/.*"pid": *\\([0-9]*\\).*/\\1/')
        while find {TOP} -name 'crenel-*' 2>/dev/null | grep -q .; do sleep 1; done
        systemctl --user exit"""
    output = user()(script)
    check_limits(output)
    assert "/terminal.scope\n" in output, output
    assert ".scope/crenel-" in output, output


def test_a_refusal_gives_the_reason(user):
    run = user("+memory +pids")
    output = run(f"{CRENEL} run --cpus=1 -- echo ran; echo $?")
    assert "is not given the cpu controller" in output and output.endswith("\n125\n"), output
    output = run(f"{CRENEL} run --pids=20 -- echo ran; echo $?", cgroup="init")
    assert "you may not write your cgroup" in output and "systemd gave no other" in output, output
