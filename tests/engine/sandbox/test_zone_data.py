"""Which set of a zone's data a run gets, and how an image's own settings are read."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from crenel.engine.config.settings import Settings
from crenel.engine.housekeeping import orphans
from crenel.engine.housekeeping.stored_data import data_sizes, remove_data
from crenel.engine.model.mount import Mount
from crenel.engine.model.project import Project
from crenel.engine.sandbox import zone_data, zone_layout
from crenel.engine.sandbox.backends import image_config
from crenel.engine.sandbox.mount_checks import check_data
from crenel.engine.util import paths
from crenel.engine.util.errors import CrenelError


def alive(run):
    return paths.locked(paths.make_private(paths.live_dir(run)), is_folder=True)


def test_runs_at_the_same_time_never_share_a_set(workspace, tmp_path):
    project = Project.at(workspace)
    with ExitStack() as live:
        for number, run in enumerate("abc", 1):
            live.enter_context(alive(run))
            assert zone_data.claim(project, "db", run, None).number == number
        assert zone_data.claim(project, "cache", "c", None).number == 1
        assert zone_data.claim(Project.at(tmp_path / "other"), "db", "c", None).number == 1
        with pytest.raises(CrenelError, match="a run is using it"):
            remove_data(zone_data.data_sets(project)[1], "a")
    assert zone_data.claim(project, "db", "d", resumes="b").number == 2
    assert zone_data.claim(project, "db", "e", resumes="unknown").number == 1


def test_a_set_is_measured_and_removed_unless_it_was_used_since_it_was_listed(workspace):
    project = Project.at(workspace)
    data = zone_data.claim(project, "db", "a", None)
    one, two = data.mounts([Path("/a/data"), Path("/b/data")])
    assert one.source != two.source
    (one.source / "file").write_bytes(b"x" * 100_000)
    assert 100_000 < data_sizes([data])[0] < 200_000
    with pytest.raises(CrenelError, match="meanwhile"):
        remove_data(data, "earlier")
    remove_data(data, "a")
    assert zone_data.data_sets(None) == [] and not one.source.exists()


@pytest.mark.parametrize("folder", ["/proc", "/dev/shm", "/crenel/run", "/app"])
def test_data_is_refused_where_it_would_not_last(folder):
    given = [Mount(Path("/x"), Path("/app"), read_only=True)]
    check_data([Path("/app/cache"), Path("/device")], given)
    with pytest.raises(CrenelError, match=f"{folder} cannot hold data"):
        check_data([Path(folder)], given)


def test_a_crash_is_cleared_in_the_engine_even_if_only_a_zone_used_it(monkeypatch):
    asked = []
    monkeypatch.setattr(orphans, "_remove_sandbox", lambda name, _: not asked.append(name))
    (paths.make_private(paths.zones_dir("a" * 32) / "db") / "init.sock").touch()
    (paths.live_dir("a" * 32) / "claimed").touch()
    assert (orphans.remove_all(), asked) == (1, ["docker"])


@pytest.mark.parametrize(
    "written, name",
    [
        (None, "SIGTERM"),
        ("SIGQUIT", "SIGQUIT"),
        ("int", "SIGINT"),
        ("28", "SIGWINCH"),
        ("SIGRTMIN+3", "SIGTERM"),
    ],
)
def test_a_stop_signal_is_read_in_each_form(written, name):
    assert image_config.defaults({"StopSignal": written}).stop_signal == name


def test_a_zone_starts_its_image_as_compose_would(workspace):
    image = image_config.defaults({"Entrypoint": ["enter"], "Cmd": ["serve"], "WorkingDir": "/w"})
    zone = Settings(Project.at(workspace), None, zone="db", image="i", workspace="none")

    def command(**changes):
        return zone_layout.command_line(replace(zone, **changes), image)

    assert command() == ["enter", "serve"]
    assert command(command=("-v",)) == ["enter", "-v"]
    assert command(entrypoint=("other",)) == ["other"]
    assert command(entrypoint=(), command=("sh",)) == ["sh"]
    assert command(zone="main", command=("sh",)) == ["sh"]
    assert zone_layout.working_folder(zone, image, None) == Path("/w")
    inner = replace(zone, workspace="ro", workdir=Path("src"))
    assert zone_layout.working_folder(inner, image, None) == workspace / "src"

    assert zone_layout.runs_as_image_user(inner)
    writable = (Mount(workspace, Path("/out"), read_only=False),)
    for changes in ({"workspace": "rw"}, {"mounts": writable}, {"zone": "main"}, {"image": None}):
        assert not zone_layout.runs_as_image_user(replace(zone, **changes))
