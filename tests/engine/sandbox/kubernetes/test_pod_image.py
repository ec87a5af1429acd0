"""An image and a run's limits act in a pod as they do on Docker."""

import shutil

import pytest

from support.backends import make_image


@pytest.mark.all_cluster
def test_what_an_image_sets_applies_and_its_closed_root_folder_is_no_obstacle(
    crenel, kubernetes, cluster, engine, tmp_path
):
    (closed := tmp_path / "closed").mkdir(0o700)
    files = {"bin/busybox": shutil.which("busybox"), "root": closed}
    variables = "TZ=Asia/Tokyo JAVA_HOME=/jdk PYTHONHOME=/none LD_LIBRARY_PATH=/none LC_ALL=xx_XX"
    changes = [f"ENV {variables}", "USER nosuch", "WORKDIR /root"]
    image = make_image(engine, "crenel-test-particular", files, {"bin/sh": "busybox"}, changes)
    (data := tmp_path / "data").write_text("shown\n")
    flags = (f"--image={cluster.load(engine, image)}", f"--mount={data}:/root/a b/$(HOME):ro")
    result = crenel("run", *kubernetes, *flags, "--", "sh", "-c", "cat /root/a*/*; env")
    lines = result.stdout.splitlines()
    assert {"shown", *variables.split()} <= {*lines}, result.stderr
    assert "JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore=/crenel/run/cacerts" in lines


def test_the_limits_hold_and_a_kill_for_memory_is_named(crenel, kubernetes):
    forks = "(for i in $(seq 40); do sleep 600 & done; echo all)"
    script = f"{forks}; exec tail /dev/zero"
    result = crenel("run", *kubernetes, "--memory=64m", "--pids=20", "--", "sh", "-c", script)
    assert "fork" in result.stderr and "all" not in result.stdout
    # On cgroup v2 the kernel kills init too, and the kubelet gives the reason.
    assert result.returncode and "out of memory" in result.stderr
