"""Layers are made, shared, flattened and removed, and looked at through a real overlay."""

import os
import shutil
import subprocess
import time
from functools import partial
from types import SimpleNamespace

import pytest
import time_machine

from crenel.engine.guest.exclusions import is_marked_rebuildable
from crenel.engine.guest.nofollow import settled_time
from crenel.engine.sandbox.backends.bubblewrap.overlay_mount import OverlayRefused, start_within
from crenel.engine.util import paths
from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace.isolated.layers import availability, store, versions
from crenel.engine.workspace.isolated.layers.flatten import flatten
from crenel.engine.workspace.isolated.layers.overlay import OPTIONS_LIMIT, Overlay
from crenel.engine.workspace.isolated.layers.sharing import DependencySharing
from crenel.engine.workspace.isolated.manifest import Manifest
from crenel.engine.workspace.isolated.mirror import TreeMirror
from support.fixtures import eventually
from support.layers import make_large, write_files

pytestmark = pytest.mark.usefixtures("overlays", "bubblewrap")

LISTING = (
    r"find . -type d -printf '%p %m\n' -o -type f -printf '%p %m %s %T@\n' "
    r"-o -printf '%p %y %l\n' | sort; grep -r . --include='*.js' | sort"
)


@pytest.fixture(autouse=True)
def project(workspace):
    sources = ["main.js", "web/app.js", "docs/node_modules/small.js"]
    packages = [f"{at}node_modules/{name}/index.js" for at in ("", "web/") for name in "abc"]
    write_files(workspace, {path: f"{path}\n" for path in (*sources, *packages)})
    for folder in ("node_modules", "web/node_modules"):
        make_large(workspace / folder)
    (workspace / "node_modules/link").symlink_to("a/index.js")
    (workspace / "node_modules/b/index.js").chmod(0o755)


@pytest.fixture
def copy(workspace, tmp_path):
    """Makes or recycles the copy of a name, and returns its overlay."""

    def make(name):
        (files := tmp_path / name / "files").mkdir(parents=True, exist_ok=True)
        eventually(lambda: all(settled_time(path.lstat()) for path in workspace.rglob("*")))
        manifest = Manifest(files.with_name("manifest"))
        manifest.clean(files)
        sharing = DependencySharing(workspace, "bubblewrap")
        TreeMirror(workspace, files, manifest, (), print).update(partial(sharing.attach, files))
        manifest.save()
        return Overlay(files)

    return make


def shell(folder, script, before_exec=None):
    command = ["sh", "-ec", f'cd "$0"; {script}', folder]
    return subprocess.check_output(command, text=True, preexec_fn=before_exec)


def inside(overlay, script):
    return start_within(overlay, partial(shell, overlay.upper, script))


def shared(overlay):
    return sorted(layer.path for layer in overlay.layers)


def test_copies_share_large_folders_and_keep_their_changes_apart(copy, workspace):
    original = shell(workspace, LISTING)
    first, second = copy("first"), copy("second")
    assert shared(first) == ["node_modules", "web/node_modules"]
    assert first.layers == second.layers
    assert os.listdir(first.upper / "node_modules") == []
    assert inside(first, LISTING) == original
    inside(first, "echo more >> node_modules/a/index.js; rm -r web/node_modules")
    assert inside(first, "tail -1 node_modules/link; ls web") == "more\napp.js\n"
    assert inside(second, LISTING) == shell(workspace, LISTING) == original


@pytest.mark.parametrize(
    "change",
    [
        "cd node_modules/a; was=$(stat -c %y index.js); printf N 1<> index.js; "
        'touch -d "$was" index.js',
        "rm -r node_modules/a; echo new > node_modules/b/new.js",
        "chmod 700 node_modules/a",
        "ln -sf b/index.js node_modules/link",
    ],
    ids=["same size and time", "install", "mode", "link"],
)
def test_a_change_reaches_the_next_copy_and_no_earlier_one(copy, workspace, change):
    before, first = shell(workspace, LISTING), copy("first")
    shell(workspace, change)
    second = copy("second")
    assert inside(second, LISTING) == shell(workspace, LISTING) != before
    assert inside(first, LISTING) == before
    (old,), (new,) = {*first.layers} - {*second.layers}, {*second.layers} - {*first.layers}
    assert (new.root / "node_modules/large.bin").samefile(old.root / "node_modules/large.bin")


def test_a_recycled_copy_shows_nothing_of_its_last_run(copy, workspace):
    inside(copy("one"), "rm -r web node_modules/a; mkdir web; echo x > node_modules/left.js")
    assert inside(copy("one"), LISTING) == shell(workspace, LISTING)
    (workspace / "node_modules/large.bin").unlink()
    assert shared(overlay := copy("one")) == ["web/node_modules"]
    assert inside(overlay, LISTING) == shell(workspace, LISTING)


@pytest.mark.parametrize(
    "work",
    [
        "rm -r node_modules/a node_modules/b; mkdir node_modules/b; echo 1 > node_modules/b/1.js; "
        "echo 2 >> node_modules/c/index.js; rm web/node_modules/a/*; chmod 500 web/node_modules",
        "rm -r web node_modules; mkdir web; ln -s .. node_modules",
        "rm -r web; rm -r node_modules/a; ln -s ../docs node_modules/a",
    ],
    ids=["edits", "made anew", "links"],
)
def test_a_flattened_copy_is_what_the_overlay_showed(copy, work):
    overlay = copy("one")
    shown = inside(overlay, f"{work}; {LISTING}")
    flatten(overlay, overlay.layers[:1])
    assert inside(overlay, LISTING) == shown
    flatten(overlay, overlay.layers)
    assert shell(overlay.upper, LISTING) == shown
    assert Overlay(overlay.upper).layers == []


def test_the_host_still_knows_an_environment_by_its_marks(copy, workspace):
    write_files(workspace, {"env/pyvenv.cfg": "", "env/bin/pip": "", "target/CACHEDIR.TAG": ""})
    (workspace / "env/bin/python").symlink_to("/usr/bin/python3")
    for name in ("env", "target"):
        make_large(workspace / name)
    overlay = copy("one")
    assert {"env", "target"} < {*shared(overlay)}
    assert inside(overlay, LISTING) == shell(workspace, LISTING)
    with paths.closing_fd(os.open(overlay.upper, os.O_RDONLY)) as top:
        assert is_marked_rebuildable("env", top)
        assert is_marked_rebuildable("target", top)


def test_a_layer_takes_no_git_directory_or_vite_cache_and_follows_no_link(
    copy, workspace, tmp_path
):
    write_files(tmp_path, {"outside/secret.js": "secret"})
    write_files(workspace, {"node_modules/a/.git/config": "token", "node_modules/.vite/x": ""})
    (workspace / "node_modules/out").symlink_to(tmp_path / "outside")
    os.mkfifo(workspace / "node_modules/pipe")
    copy("one")
    names = {name for _, *inner in os.walk(store.layers_dir()) for each in inner for name in each}
    assert "out" in names
    assert names.isdisjoint([".git", ".vite", "secret.js", "pipe"])


def test_a_file_that_a_power_failure_cut_short_is_copied_again(
    copy, workspace, tmp_path, monkeypatch
):
    (copy("first").layers[0].root / "node_modules/a/index.js").write_text("")
    (boot := tmp_path / "boot_id").write_text("another")
    monkeypatch.setattr(versions, "_BOOT_ID", boot)
    assert inside(copy("second"), LISTING) == shell(workspace, LISTING)


def test_folders_that_do_not_fit_in_one_mount_are_copied(copy, workspace):
    for number in range(count := OPTIONS_LIMIT // len(str(store.layers_dir()))):
        make_large(workspace / f"packages/{number}/node_modules")
    overlay = copy("a, b:c")
    assert 2 < len(overlay.layers) < count
    assert inside(overlay, LISTING) == shell(workspace, LISTING)


def test_a_layer_stays_while_a_copy_needs_it(copy, workspace):
    first = copy("first")
    write_files(workspace, {"node_modules/new.js": ""})
    second = copy("second")
    assert store.remove_unused(everything=True) == 0
    shutil.move(second.upper.parent, moved := workspace.with_name("moved"))
    paths.remove_tree(first.upper.parent)
    assert store.remove_unused() == 1
    assert inside(Overlay(moved / "files"), LISTING) == shell(workspace, LISTING)
    paths.remove_tree(moved)
    (store.layers_dir() / f"{first.layers[0].name}0/files").mkdir(parents=True)
    assert store.remove_unused() == 1
    assert [*store.newest_layers(workspace)] == ["web/node_modules", "node_modules"]
    with time_machine.travel(time.time() + store.KEPT_UNUSED + 60):
        assert store.remove_unused() == 2


def test_a_layer_that_has_no_room_is_refused_before_it_is_copied(copy, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1000, free=10))
    with pytest.raises(CrenelError, match="has 10 B free"):
        copy("first")
    assert not [*store.layers_dir().glob("*-*")]


def test_after_a_refusal_copies_are_plain(copy, workspace):
    overlay = copy("first")
    overlay.work.rmdir()
    with pytest.raises(OverlayRefused, match="No such file"):
        inside(overlay, "true")
    availability.note_refusal("bubblewrap")
    assert availability.is_available("docker")
    assert copy("first").layers == []
    assert shell(overlay.upper, LISTING) == shell(workspace, LISTING)
