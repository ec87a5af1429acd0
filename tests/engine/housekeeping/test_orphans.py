"""What a killed supervisor leaves is swept, and nothing else."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import docker
import pytest

from crenel.engine.housekeeping import orphans
from crenel.engine.record import runs
from crenel.engine.sandbox.backends.docker.engine import LABEL, built_image_sizes
from crenel.engine.util import paths
from support.fixtures import eventually
from support.records import crash, sample_run, start_run


def python(code):
    return subprocess.check_output([sys.executable, "-I", "-c", code], text=True)


def abandon(run_id=None):
    """A live folder whose owner has died."""
    run_id = run_id or os.urandom(16).hex()
    python(f"from crenel.engine.housekeeping import orphans; orphans.claim_live_folder({run_id!r})")
    return paths.live_dir(run_id)


def test_a_killed_run_is_swept_at_the_next_start(sandboxed, crenel, recorded):
    run = sandboxed("echo before; sleep 600", "-d").stdout.strip()
    eventually(lambda: recorded("logs"))
    assert orphans.remove_all() == 0
    os.kill(recorded("events")[0]["data"]["pid"], signal.SIGKILL)
    eventually(orphans.abandoned)
    assert sandboxed("true").returncode == 0
    eventually(lambda: not paths.live_dir(run).exists())
    assert crenel("audit", run).returncode == 3


def test_a_run_that_is_still_starting_is_left_alone():
    unclaimed = paths.make_private(paths.live_dir("a" * 32))
    orphans.claim_live_folder("b" * 32)
    os.utime(paths.live_dir("b" * 32), (1, 1))
    assert orphans.remove_all() == 0
    os.utime(unclaimed, (1, 1))
    assert orphans.remove_all() == 1
    assert os.listdir(paths.live_dir("")) == ["b" * 32]


def test_a_live_folder_that_was_half_removed():
    running, ended = start_run(), sample_run()
    for recorder in (running, ended):
        paths.make_private(paths.live_dir(recorder.run_id))
    assert orphans.remove_all() == 1
    assert os.listdir(paths.live_dir("")) == [running.run_id]


def test_half_made_runs_are_neither_listed_nor_left():
    paths.make_private(runs.draft_of(paths.run_dir(abandon().name)))
    crash(half := start_run())
    (half.folder / "metadata.json").unlink()
    abandon(half.run_id)
    assert runs.all_runs() == []
    assert orphans.remove_all() == 2
    assert os.listdir(paths.runs_dir()) == os.listdir(paths.live_dir("")) == []


def test_a_run_that_lost_its_metadata_is_not_taken_for_half_made():
    recorder = sample_run()
    (recorder.folder / "metadata.json").unlink()
    abandon(recorder.run_id)
    assert orphans.remove_all() == 1
    assert [run.id for run in runs.all_runs()] == [recorder.run_id]


def test_a_bubblewrap_crash_is_swept_without_docker():
    abandon(sample_run().run_id)
    code = "from crenel.engine.housekeeping import orphans; import sys\n"
    assert python(code + "print(orphans.remove_all(), 'docker' in sys.modules)") == "1 False\n"


@pytest.fixture
def labelled(engine, busybox_image):
    """Makes a container that was never started, as a supervisor killed at that point leaves."""
    made = []

    def make(run_id):
        made.append(engine.containers.create(busybox_image, labels={LABEL: run_id}))
        return made[-1].id

    yield make
    for container in made:
        with suppress(docker.errors.NotFound):
            container.remove()


def test_only_this_homes_containers_are_removed(engine, labelled, tmp_path, monkeypatch):
    (folder := abandon()).joinpath("init.sock").touch()
    ours, theirs = labelled(folder.name), labelled(os.urandom(16).hex())
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
        assert orphans.remove_all() == 0
    assert orphans.remove_all() == 1
    left = {container["Id"] for container in engine.api.containers(all=True)}
    assert theirs in left and ours not in left


def test_images_under_crenels_name_are_counted(engine, busybox_image):
    image = engine.images.get(busybox_image)
    image.tag("crenel", tag := os.urandom(6).hex())
    try:
        assert image.attrs["Size"] in built_image_sizes()
    finally:
        engine.images.remove(f"crenel:{tag}")
