"""The time zone, the machine's id, devices and temporary folders are as programs expect."""

import grp
import os
import re
import sys
from pathlib import Path

import pytest

from crenel.engine.sandbox import time_zone
from support.backends import PYTHON_MOUNTS, need

KOLKATA = Path("/usr/share/zoneinfo/Asia/Kolkata")


def test_temporary_files_take_disk_and_go_with_the_run(crenel, bubblewrap, crenel_home):
    script = """for d in /tmp /var/tmp; do mkdir $d/a; echo x >$d/a/f; chmod 0 $d/a; done
        stat -c '%d %a' /tmp /var/tmp"""
    result = crenel("run", *bubblewrap, "--", "sh", "-c", script)
    assert result.stdout == f"{crenel_home.stat().st_dev} 1777\n" * 2
    assert [*(crenel_home / "live").iterdir()] == []


def test_a_project_has_a_machine_id_of_its_own(sandboxed, tmp_path):
    (other := tmp_path / "other").mkdir()
    first, again = (sandboxed("cat /etc/machine-id").stdout for _ in range(2))
    assert re.fullmatch("[0-9a-f]{32}\n", first)
    assert first == again != sandboxed("cat /etc/machine-id", cwd=other).stdout


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_a_device_is_refused_at_the_start_and_dev_null_works(sandboxed):
    refused = sandboxed("true", "--mount=/dev/zero:/zero")
    assert refused.returncode == 125 and "/dev/zero is a device" in refused.stderr
    assert sandboxed("cat /null && echo read", "--mount=/dev/null:/null").stdout == "read\n"


@pytest.mark.parametrize("zone", ["Asia/Kolkata", f":{KOLKATA}"])
def test_an_image_without_zone_files_has_the_users_zone(crenel, busybox_image, zone):
    command = ["run", f"--image={busybox_image}", "--", "busybox", "date", "+%z"]
    assert crenel(*command, env=os.environ | {"TZ": zone}).stdout == "+0530\n"


def test_the_zone_is_found_from_the_systems_link_or_file(tmp_path, monkeypatch):
    """A file of the test's takes the place of /etc/localtime, which is the machine's own."""
    monkeypatch.delenv("TZ", raising=False)
    monkeypatch.setattr(time_zone, "LOCAL_TIME", local := tmp_path / "local")
    local.symlink_to(KOLKATA)
    variables, (mount,) = time_zone.host_zone(tmp_path)
    assert (variables, mount.target) == ({"TZ": "Asia/Kolkata"}, KOLKATA)
    assert mount.source.read_bytes() == KOLKATA.read_bytes()
    local.unlink()
    local.write_bytes(KOLKATA.read_bytes())
    assert time_zone.host_zone(tmp_path) == ({"TZ": ":/crenel/run/localtime"}, [])


def test_folders_of_any_depth_in_tmp_spoil_neither_the_seal_nor_the_clean_up(
    crenel, bubblewrap, crenel_home
):
    code = "import os\nos.chdir('/tmp')\nfor _ in range(5000): os.mkdir('d'); os.chdir('d')"
    assert (
        crenel("run", *bubblewrap, *PYTHON_MOUNTS, "--", sys.executable, "-c", code).returncode == 0
    )
    assert crenel("audit").returncode == 0
    assert [*(crenel_home / "live").iterdir()] == []


def test_the_usual_folders_links_and_records_are_there(crenel, bubblewrap):
    script = """stat -c %a "$XDG_RUNTIME_DIR"; realpath /var/run /var/lock
        test -s /var/lib/dpkg/status && grep -q ^proc /etc/mtab && mkdir /var/log/a && echo there"""
    result = crenel("run", *bubblewrap, "--", "sh", "-c", script)
    assert result.stdout.split() == ["700", "/run", "/run/lock", "there"]


def test_sys_has_the_hosts_disks_and_only_the_sandboxs_network(sandboxed):
    script = """ls /sys/block; echo; cat /sys/class/net/lo/mtu; ls /sys/firmware
        grep ' /sys ' /proc/mounts | grep -o ' ro,'
        ls /sys/class/net | grep -vxF "$(sed -n 's/^ *\\(.*\\):.*/\\1/p' /proc/net/dev)" |
            grep -v bonding_masters"""
    disks, _, rest = sandboxed(script).stdout.partition("65536\n")
    assert (sorted(disks.split()), rest) == (sorted(os.listdir("/sys/block")), " ro,\n")


def test_a_rule_that_hides_part_of_sys_is_not_covered_by_it(crenel, bubblewrap, configure):
    configure("tracing: {file_calls: never}")
    rule = '--rule=fs deny "/sys/devices/system/cpu/possible"'
    result = crenel("run", *bubblewrap, rule, "--", "cat", "/sys/devices/system/cpu/possible")
    assert (result.returncode, result.stdout) == (1, ""), result.stderr


def test_rsync_copies_roots_files_for_a_user_with_other_groups(bubblewrap, crenel, tmp_path):
    """Root stands in for such a user, and a file of a third group for one of root's."""
    need("rsync")
    (source := tmp_path / "theirs").touch()
    options = {}
    if os.getuid() == 0:
        os.chown(source, 0, 4001)
        options["extra_groups"] = [4000]
    command = ["rsync", "-a", "/theirs", "/usr/bin/env", "."]
    result = crenel("run", *bubblewrap, f"-m{source}:/theirs:ro", "--", *command, **options)
    assert result.returncode == 0, result.stderr


def test_a_container_has_the_users_groups(crenel, skeleton_image, workspace):
    """Root has no other group, so it takes one, and a folder that only that group may enter."""
    groups, options = {os.getgid(), *os.getgroups()}, {}
    (shared := workspace / "shared").mkdir(0o770)
    if os.getuid() == 0:
        groups = {os.getgid(), extra := grp.getgrnam("users").gr_gid}
        os.chown(shared, 4001, extra)
        shared.chmod(0o770)
        options["extra_groups"] = [extra]
    script = f"touch shared/f && chgrp {grp.getgrgid(max(groups)).gr_name} shared/f && id -G"
    flags = [f"--image={skeleton_image}", "--mount=/usr:/usr:ro"]
    result = crenel("run", *flags, "--", "sh", "-c", script, **options)
    assert {*map(int, result.stdout.split())} == groups, result.stderr
    assert (shared / "f").stat().st_gid == max(groups)


def test_a_mount_takes_the_place_of_a_usual_link(crenel, bubblewrap, tmp_path):
    (folder := tmp_path / "shown").mkdir()
    result = crenel("run", *bubblewrap, f"-m{folder}:/var/run", "--", "realpath", "/var/run")
    assert result.stdout == "/var/run\n"


def test_fakeroot_changes_owners_and_ping_reaches_loopback(crenel, bubblewrap):
    need("fakeroot", "ping")
    script = """touch f; fakeroot sh -c 'chown 5:5 f && stat -c %u f'
        ping -c1 localhost >/dev/null && ! ping -c1 a.test && echo pinged"""
    assert crenel("run", *bubblewrap, "--", "sh", "-c", script).stdout == "5\npinged\n"
