"""Copies are claimed, released and recycled, and the first checkpoint is of the copy itself."""

import hashlib
import os
import time
from contextlib import closing

import pytest

from crenel.engine.config.settings import Settings
from crenel.engine.guest import nofollow
from crenel.engine.model.project import Project
from crenel.engine.policy.policy import Policy
from crenel.engine.util import paths
from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace.checkpoints import garbage_collection, save_files
from crenel.engine.workspace.checkpoints.history import History
from crenel.engine.workspace.checkpoints.store import Store
from crenel.engine.workspace.isolated import preparation, spares
from crenel.engine.workspace.isolated.copies import all_copies, copy_of, spares_dir
from crenel.engine.workspace.private_folder import PrivateFolder
from support.checkpoints import put
from support.steps import tree

FIRST, SECOND = "1" * 32, "2" * 32


def settings_for(workspace, **more):
    return Settings(Project.at(workspace), Policy(()), isolate=True, **more)


def claim(workspace, run_id, **more):
    return preparation.claim_copy(settings_for(workspace, **more), run_id, "bubblewrap", print).copy


def test_a_released_copy_serves_the_next_run_with_nothing_left_in_it(workspace):
    put(workspace, "a")
    first = claim(workspace, FIRST)
    inode = first.files.stat().st_ino
    put(first.folder, "files/__pycache__/a.pyc", "left/over", "git/private/0/HEAD")
    assert first.release() and not copy_of(FIRST) and not first.files.exists()
    second = claim(workspace, SECOND)
    assert second.files.stat().st_ino == inode and tree(second.files) == tree(workspace)
    assert not (second.folder / "left").exists() and not os.listdir(second.git)
    assert second.info().runs == [SECOND] and not all_copies(spares_dir())
    assert second.release(force=True) and not os.listdir(spares_dir())


def test_a_copy_in_use_is_neither_claimed_nor_released(workspace):
    copy = claim(workspace, FIRST)
    (private := PrivateFolder(FIRST)).create()
    with pytest.raises(CrenelError, match="run 11111111 still works"):
        claim(workspace, SECOND, copy_id=FIRST)
    assert copy.has_unapplied_work() and not copy.release(force=True)
    private.remove()
    private.release()
    assert claim(workspace, SECOND, copy_id=FIRST).folder == copy_of(SECOND).folder == copy.folder
    preparation.give_back(copy, SECOND)
    assert copy.info().runs == [FIRST] and copy.release()
    with pytest.raises(CrenelError, match="no longer kept"):
        claim(workspace, SECOND, copy_id=FIRST)


def test_spares_are_bounded_in_number_and_age(workspace):
    for copy in [claim(workspace, str(number) * 32) for number in range(4)]:
        assert copy.release()
    old, _ = spares.spares_of(workspace)
    os.utime(old.folder, (0, time.time() - (spares.KEEP_DAYS + 1) * 86400))
    assert spares.remove_spares() == 1 and not old.folder.exists()
    with spares.locked_spare(workspace):
        assert spares.remove_spares(everything=True) == 0
    assert spares.remove_spares(everything=True) == 1 and not os.listdir(spares_dir())


def test_the_base_reuses_the_users_snapshot_only_where_the_copy_is_the_same(workspace, monkeypatch):
    monkeypatch.setattr(nofollow, "_TICK_NS", 0)
    monkeypatch.setattr(preparation, "_WORTH_LOOKING_UP", 0)
    put(workspace, "same", "edited-before", "edited-after")
    with closing(Store()) as store:
        save_files.initial_checkpoint(History(SECOND), workspace, store, [], 10**9, print)
        (workspace / "edited-before").write_text("new")
        copy = claim(workspace, FIRST)
        (workspace / "edited-after").write_text("new")
        read, original = [], save_files._read
        monkeypatch.setattr(save_files, "_read", lambda *it: read.append(it[0]) or original(*it))
        base = preparation.checkpoint_copy(copy, settings_for(workspace), store, print)
        assert read == ["edited-before"]
        paths.remove_tree(paths.private_dir(SECOND))
        garbage_collection.collect(10**9)
        for file in copy.files.iterdir():
            content = base.folders[""][file.name][1]
            assert content == hashlib.sha256(file.read_bytes()).hexdigest() and store.has(content)
