"""Git in an isolated copy: apart from the user's repository, in both directions."""

import errno
import os
import shutil

from crenel.engine.workspace.git import revert
from crenel.engine.workspace.git.changes import describe_git, for_paths, net
from crenel.engine.workspace.git.isolated import pins
from support.private_git import shell, state_of


def listing(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_run_writes_nothing_of_the_users_and_outlives_their_repository(isolate, repository):
    shell("commit old; git gc -q; commit loose; echo s >s; git add s; git stash -q", repository)
    before = listing(repository)
    run = isolate(repository)
    run.inside("commit one; git switch -qc side; commit two; git tag v1; git gc -q")
    assert listing(repository) == before
    run.outside(
        "git reset -q --hard origin/main; git stash clear; git reflog expire --expire=0 --all"
    )
    run.outside("git gc -q --prune=now; rm -rf .git")
    history = run.inside("commit three; git fsck; git stash pop -q; git log --format=%s")
    assert history.split() == ["three", "two", "one", "loose", "old", "first"]
    run.finish()
    assert not run.warnings
    assert "side: created" in "\n".join(describe_git(run.changes))


def test_an_undo_in_the_mirror_reaches_the_resumed_run(isolate, repository):
    run = isolate(repository)
    run.inside("git config alias.kept status; commit one")
    run.finish()
    assert [change.name for change in for_paths(run.changes, [run.files / "one"])] == ["one"]
    revert.apply([each._replace(old=each.new, new=each.old) for each in net(run.changes)], "undo")
    run.resume()
    assert run.inside("git log --format=%s; git kept --short") == "first\n?? one\n"


def test_git_inside_tells_the_same_in_every_layout(isolate, repository, submodule, linked):
    shell("git worktree add -q inner; git init -q nested; cd nested; commit n", repository)
    shell("git init -q --bare bare.git; git -C bare.git worktree prune", repository)
    places = {repository: [".", "lib/sub", "inner", "nested"], linked: ["."]}
    for workspace, tops in places.items():
        before = [state_of(workspace / top) for top in tops]
        run = isolate(workspace)
        for top in tops:
            asked = f"cd {top}; git status --short --branch; git log --oneline; git branch"
            assert run.inside(asked) == shell(asked, workspace)
            run.inside(f"cd {top}; commit new")
        run.finish()
        assert not run.warnings
        assert sum(change.name == "new" for change in run.changes) == len(tops)
        assert [state_of(workspace / top) for top in tops] == before


def test_recycled_pins_follow_the_repository_and_are_copies_across_disks(
    repository, tmp_path, monkeypatch
):
    def names(folder):
        return {path.relative_to(folder) for path in folder.glob("[0-9a-fp]*/*")}

    def cross_device(*_, **__):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    objects, folder = repository / ".git/objects", tmp_path / "git"
    pins.pin_ahead(repository, folder)
    (folder / "private/0").mkdir(parents=True)
    (folder / "state").touch()
    pins.recycle(folder)
    assert os.listdir(folder) == ["pins"]
    pinned = pins.pin(objects, folder)
    assert all((pinned / name).samefile(objects / name) for name in names(objects))
    shell("commit more; git -c repack.writeBitmaps=false gc -q", repository)
    monkeypatch.setattr(os, "link", cross_device)
    assert names(pins.pin(objects, folder)) == names(objects)
    assert all((pinned / n).read_bytes() == (objects / n).read_bytes() for n in names(objects))
    shutil.rmtree(objects)
    assert names(pinned)
