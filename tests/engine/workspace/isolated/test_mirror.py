"""A copy equals the user's folder, whatever either held before."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crenel.engine.guest import nofollow
from crenel.engine.util import paths
from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace.checkpoints.save_files import update_snapshot
from crenel.engine.workspace.checkpoints.snapshot import Snapshot
from crenel.engine.workspace.checkpoints.store import Store
from crenel.engine.workspace.isolated import mirror
from crenel.engine.workspace.isolated.manifest import Manifest
from support.checkpoints import put
from support.steps import tree, unprivileged


def update(source, folder, *, skipped=(), share=lambda _: (), headroom=1, is_clean=False):
    files, manifest = paths.make_private(folder / "files"), Manifest(folder / "manifest")
    if not is_clean:
        manifest.clean(files)
    made = mirror.TreeMirror(source, files, manifest, skipped, print, headroom)
    made.update(lambda folders, _check_room: share(folders))
    manifest.save()
    return made


def change(root, kind, path):
    """Makes one change, and first removes whatever is in its way."""
    place = root / path
    for above in reversed(Path(path).parents[:-1]):
        if (root / above).is_symlink() or (root / above).is_file():
            (root / above).unlink()
        (root / above).mkdir(exist_ok=True)
    is_real = os.path.lexists(place) and not place.is_symlink()
    if kind == "edit" and is_real and place.is_file():  # Same inode, size and time.
        found = place.stat()
        place.write_bytes(os.urandom(found.st_size))
        os.utime(place, ns=(found.st_atime_ns, found.st_mtime_ns))
    elif kind == "chmod" and is_real:
        place.chmod(place.stat().st_mode ^ 0o011)
    else:
        shutil.rmtree(place) if is_real and place.is_dir() else place.unlink(missing_ok=True)
        if kind == "file":
            place.write_bytes(os.urandom(8))
        elif kind == "folder":
            place.mkdir()
        elif kind == "link":
            place.symlink_to("../a")


def snapshot(copy, earlier=None, touched=None):
    """Looks at the copy's files anew, or else only at the touched folders."""
    taken = earlier or Snapshot(copy / "files", copy / "none", ())
    with closing(Store()) as store:
        update_snapshot(taken, copy / "files", copy / "saved", store, 10**9, print, None, touched)
    return taken


def states(taken):
    return {(at, name): it[:3] for at in taken.folders for name, it in taken.folders[at].items()}


names = st.lists(st.sampled_from(["a", "b", "node_modules"]), min_size=1, max_size=3).map("/".join)
kinds = st.sampled_from(["file", "file", "folder", "link", "edit", "chmod", "remove"])


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from([True, True, False]), kinds, names), max_size=6),
        max_size=4,
    )
)
def test_any_changes_on_either_side_are_undone_or_followed(rounds):
    with tempfile.TemporaryDirectory() as top:
        source, copy = paths.make_private(Path(top, "source")), Path(top, "copy")
        put(source, "a/a", "a/b", "b")
        update(source, copy)
        for changes in rounds:
            before = snapshot(copy)
            for is_users, kind, path in changes:
                change(source if is_users else copy / "files", kind, path)
            is_clean = all(is_users for is_users, _, _ in changes)
            touched = update(source, copy, is_clean=is_clean).touched
            assert tree(copy / "files") == tree(source)
            if is_clean:
                assert states(snapshot(copy, before, touched)) == states(snapshot(copy))


def test_only_what_changed_is_copied_again(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(nofollow, "_TICK_NS", 0)
    put(workspace, "same", "edited", "spoilt", "node_modules/p/index.js")
    files = tmp_path / "files"
    update(workspace, tmp_path)
    assert (files / "same").stat().st_mtime_ns == (workspace / "same").stat().st_mtime_ns
    assert (files / "same").stat().st_nlink == 1
    for file in (workspace / "edited", files / "spoilt"):
        file.write_text("longer than before")
    copied, copy_file = [], mirror.copy_file
    monkeypatch.setattr(mirror, "copy_file", lambda *it: copied.append(it[0]) or copy_file(*it))
    update(workspace, tmp_path)
    assert sorted(copied) == ["edited", "spoilt"] and tree(files) == tree(workspace)


def test_nothing_that_a_run_left_survives_and_no_link_is_followed(workspace, tmp_path):
    put(workspace, "src/a", "lib/b")
    put(outside := tmp_path / "outside", "a", "kept")
    files = tmp_path / "files"
    update(workspace, tmp_path)
    shutil.rmtree(files / "src")
    (files / "src").symlink_to(outside)
    put(files, ".git/hooks/pre-commit", "lib/__pycache__/b.pyc")
    os.mkfifo(files / "pipe")
    os.setxattr(files / "lib", "user.note", b"left")
    update(workspace, tmp_path)
    assert tree(files) == tree(workspace) and sorted(os.listdir(files)) == ["lib", "src"]
    assert sorted(os.listdir(outside)) == ["a", "kept"] and not os.listxattr(files / "lib")


def test_git_directories_pipes_and_skipped_paths_stay_behind(workspace, tmp_path):
    put(workspace, ".git/HEAD", "sub/.git", "state/key", "node_modules/p/.git/HEAD", ".env")
    os.mkfifo(workspace / "pipe")
    made = update(workspace, tmp_path, skipped=["state"])
    found = {str(it.relative_to(tmp_path / "files")) for it in tmp_path.glob("files/**/*")}
    fetched = {"node_modules", "node_modules/p", "node_modules/p/.git", "node_modules/p/.git/HEAD"}
    assert found == {".env", "sub", *fetched}
    assert {workspace, workspace / "sub"} <= {*made.repositories}


def test_a_folder_may_be_shared_in_one_update_and_copied_in_the_next(workspace, tmp_path):
    put(workspace, "web/node_modules/p/index.js", "env/pyvenv.cfg", "env/bin/python")
    offered = []
    update(workspace, tmp_path, share=lambda folders: offered.extend(folders) or folders)
    assert sorted(offered) == ["env", "web/node_modules"]
    assert not os.listdir(tmp_path / "files/web/node_modules")
    update(workspace, tmp_path)
    assert tree(tmp_path / "files") == tree(workspace)


def test_a_sparse_file_keeps_its_holes(workspace, tmp_path):
    with (workspace / "disk.img").open("wb") as image:
        image.seek(20 << 20)
        image.write(b"data")
        image.truncate(40 << 20)
    update(workspace, tmp_path)
    assert tree(tmp_path / "files") == tree(workspace)
    assert (tmp_path / "files/disk.img").stat().st_blocks * 512 < 2 << 20


def test_a_copy_that_cannot_fit_is_refused_before_it_is_begun(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "has_reflinks", lambda *_: False)
    put(workspace, "a")
    with pytest.raises(CrenelError, match=r"needs .* free\. Make room"):
        update(workspace, tmp_path, headroom=1e20)
    assert not os.listdir(tmp_path / "files")


CLOSED = """
import sys; from pathlib import Path
sys.path[:0] = sys.argv[2:]
from test_mirror import update
top = Path(sys.argv[1]); source, files = top / "workspace", top / "files"
print(*sorted(update(source, top).unreadable))
(source / "read-only/a").write_text("edited")
(files / "left/inner").mkdir(parents=True)
for path in ("left/inner", "left", "open", ""):
    (files / path).chmod(0)
update(source, top)
"""


def test_closed_and_read_only_folders_without_roots_rights(workspace, tmp_path):
    put(workspace, "read-only/a", "closed/b", "secret", "open/c")
    for name, mode in {"read-only": 0o555, "closed": 0, "secret": 0}.items():
        (workspace / name).chmod(mode)
    here = Path(__file__)
    command = [
        *unprivileged(),
        sys.executable,
        "-c",
        CLOSED,
        tmp_path,
        here.parent,
        here.parents[3],
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["closed", "secret"] and not done.stderr
    expected = {at: it for at, it in tree(workspace).items() if at not in ("closed/b", "secret")}
    assert tree(tmp_path / "files") == expected
