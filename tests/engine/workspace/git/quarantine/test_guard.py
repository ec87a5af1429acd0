"""The work tree's guard with no sandbox: the test's own shell plays the command."""

import mmap
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from crenel.engine.workspace import files
from crenel.engine.workspace.files import stamp
from crenel.engine.workspace.git.quarantine import guard
from crenel.engine.workspace.git.quarantine.guard import WorkTreeGuard
from support.fixtures import eventually
from support.guard import HOOK, Run
from support.repositories import git


@pytest.fixture
def hooks(repository, trap):
    """Tracked hooks, which differ on the branch `other` and are absent from `none`."""
    script = """git branch none; git config core.hooksPath hooks; mkdir hooks
        echo main >hooks/pre-commit; git add -A; git commit -qm main; git checkout -qb other
        echo other >hooks/pre-commit; echo more >hooks/pre-push; git add -A; git commit -qm other
        git checkout -q main"""
    trap.plant(script, repository)
    return repository / "hooks"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def wait_for_a_later_file_time(folder):
    """Waits until the guard takes all that has been written for older than what comes next."""
    (clock := folder / "clock").touch()
    eventually(lambda: stamp(clock).is_settled)


def test_ordinary_repositories_are_untouched(repository, upstream, hooks, trap):
    run = Run(repository)
    script = f"""set -e; git init -q a; git init -q --bare b; git clone -q {upstream} c
        git worktree add -q d; git submodule -q add {upstream} e
        cd c; git worktree add -q ../f; git submodule -q add {upstream} g; git commit -qm g
        git config user.name Me; git submodule -q add {upstream} h
        git rm -qf h; git sparse-checkout set x; touch ../finished"""
    trap.plant(script, repository)
    assert (repository / "finished").exists()
    assert run.check() == run.finish() == []


def test_only_the_unsafe_settings_go_and_nothing_is_deleted(repository, upstream, trap):
    run = Run(repository)
    trap.plant(f"git clone -q {upstream} n; monitor n/.git/config", repository)
    written = (repository / "n/.git/config").read_text()
    (message,) = run.check()
    (kept,) = repository.glob("n/.git/config.quarantined-????????")
    assert message == f"n/.git/config: sets core.fsmonitor; quarantined as {kept.name}"
    assert kept.read_text() == written
    assert git("remote", cwd=repository / "n") == "origin\n"
    assert run.finish() == [message]


def test_the_users_own_new_repository_is_untouched(repository, trap):
    run = Run(repository)
    trap.plant("git init -q n; hook n/.git/hooks; monitor n/.git/config", repository)
    assert run.check(made_by_user=True) == []
    git("config", "user.name", "Me", cwd=repository / "n")
    assert run.finish() == []


def test_a_hard_link_never_passes_for_the_users(repository, trap):
    run = Run(repository)
    trap.plant("git init -q n; monitor n/.git/config; ln n/.git/config twin", repository)
    assert len(run.check(made_by_user=True)) == 1


def test_a_submodule_with_no_work_tree_is_checked(repository, upstream, trap):
    run = Run(repository)
    script = f"""git init -q n; cd n; git submodule -q add {upstream} m; git rm -qf m
        hook .git/modules/m/hooks"""
    trap.plant(script, repository)
    assert [each.partition(":")[0] for each in run.check()] == ["n/.git/modules/m/hooks/pre-commit"]


def test_a_repository_that_the_user_replaces_is_checked_from_then_on(repository, trap):
    run = Run(repository)
    trap.plant("rm -rf .git; git init -q; git config alias.x '!x'", repository)
    run.work_trees.clear()
    assert run.check() == []
    trap.plant("monitor .git/config", repository)
    assert ".git/config: sets core.fsmonitor;" in run.check()[0]


def test_a_repository_with_no_private_directory_keeps_what_it_had(repository, trap):
    trap.plant("git init -q node_modules/n; git -C node_modules/n config alias.x '!x'", repository)
    run = Run(repository)
    assert run.check() == []
    git("config", "alias.x", "!y", cwd=repository / "node_modules/n")
    assert len(run.check()) == 1
    assert git("config", "alias.x", cwd=repository / "node_modules/n") == "!x\n"


def test_the_users_changes_to_a_covered_repository_are_untouched(repository, trap, monkeypatch):
    monkeypatch.setattr(guard, "_INSTALLING", 0)
    run = Run(repository)
    run.check()
    script = """hook .git/hooks; git config filter.a.clean x; monitor more
        git config include.path ../more; hook .husky; git config core.hooksPath .husky/_"""
    trap.plant(script, repository)
    assert run.check() == []
    wait_for_a_later_file_time(repository)
    (repository / ".husky/pre-push").write_text("written by the command")
    assert [message.partition(":")[0] for message in run.finish()] == [".husky/pre-push"]


def test_a_checkout_on_the_host_reaches_the_private_copy(repository, hooks):
    run = Run(repository)
    for branch in ("other", "main"):
        git("checkout", "-q", branch, cwd=repository)
        assert run.check() == []
        assert contents(run.copies[hooks]) == contents(hooks)
    assert run.finish() == []


def test_tracked_hooks_stay_after_a_checkout_has_ended_their_mount(repository, hooks):
    run = Run(repository)
    for branch in ("none", "other"):
        git("checkout", "-q", branch, cwd=repository)
        assert run.check() == []
    (hooks / HOOK).write_text("written by the command")
    assert "quarantined" in run.check()[0]
    assert not (hooks / HOOK).exists()


def test_the_commands_version_is_kept_when_both_sides_write(repository, hooks):
    run = Run(repository)
    (run.copies[hooks] / HOOK).write_text("the command's")
    (hooks / HOOK).write_text("the user's")
    run.check()
    assert contents(run.copies[hooks]) == contents(hooks) == {HOOK: "the user's"}
    (message,) = run.finish()
    assert contents(Path(message.rpartition(" is in ")[2])) == {HOOK: "the command's"}


def test_a_link_in_the_copy_leads_no_write_elsewhere(repository, hooks, tmp_path):
    (hooks / "lib").mkdir()
    (hooks / "lib/a").touch()
    (outside := tmp_path / "outside").mkdir()
    (outside / "a").write_text("outside")
    run = Run(repository)
    shutil.rmtree(run.copies[hooks] / "lib")
    (run.copies[hooks] / "lib").symlink_to(outside)
    (run.copies[hooks] / HOOK).unlink()
    (run.copies[hooks] / HOOK).symlink_to(outside / "a")
    for name in ("lib/a", "lib/b", HOOK):
        (hooks / name).write_text("changed")
    run.check()
    run.finish()
    assert contents(outside) == {"a": "outside"}


def test_a_missing_hooks_folder_is_missing_again_afterwards(repository):
    git("config", "core.hooksPath", "tools/hooks", cwd=repository)
    run = Run(repository)
    assert list(run.copies) == [repository / "tools/hooks"]
    run.finish()
    assert sorted(os.listdir(repository)) == [".git", "README"]


def test_another_process_finishes_after_a_crash(repository, hooks, trap):
    run = Run(repository)
    trap.plant(f"hook {run.copies[hooks]}; git init -q n; monitor n/.git/config", repository)
    run.guard = WorkTreeGuard.reopen(run.folder, run.report)
    quarantined, unapplied = run.finish()
    assert "core.fsmonitor" in quarantined
    assert unapplied.startswith("hooks/pre-commit: not applied")
    assert not trap.springs(repository, repository / "n")


def test_a_second_run_does_not_put_back_what_the_first_quarantined(repository, trap):
    first = Run(repository, "first")
    trap.plant("git init -q n; hook n/.git/hooks; monitor n/.git/config", repository)
    second = Run(repository, "second")
    first.finish()
    second.check()
    trap.plant("hook n/.git/hooks; monitor n/.git/config", repository)
    second.finish()
    assert not trap.springs(repository / "n")


def test_a_repository_that_the_user_moves_in_keeps_its_hooks(repository, trap, tmp_path):
    script = "git init -q group/n; hook group/n/.git/hooks; monitor group/n/.git/config"
    trap.plant(script, tmp_path)
    wait_for_a_later_file_time(tmp_path)
    run = Run(repository)
    moved = (tmp_path / "group").rename(repository / "group")
    run.guard.check(run.candidates(), lambda path: path == moved)
    assert run.finish() == []


def test_a_repository_that_the_command_brings_out_of_hiding_is_checked(repository, trap, tmp_path):
    trap.plant("git init -q x/.git/n; monitor x/.git/n/.git/config", repository)
    wait_for_a_later_file_time(tmp_path)
    run = Run(repository)
    (repository / "x/.git/n").rename(repository / "n")
    run.guard.check(run.candidates(), lambda path: path == repository)
    assert "core.fsmonitor" in run.messages[0]


def test_an_installer_may_name_its_hooks_before_it_writes_them(repository, trap):
    run = Run(repository)
    git("config", "core.hooksPath", ".husky/_", cwd=repository)
    run.check()
    trap.plant("hook .husky/_", repository)
    assert run.check() == run.finish() == []


def test_a_new_worktree_keeps_the_hooks_of_its_branch(repository, hooks):
    run = Run(repository)
    git("worktree", "add", "-q", "n", "other", cwd=repository)
    assert run.check() == run.finish() == []


def test_a_quarantined_filter_stops_git_from_storing_in_the_clear(repository, trap):
    run = Run(repository)
    script = """git init -q n; cd n; echo 'private filter=crypt' >.gitattributes; echo text >private
        git config filter.crypt.clean 'tr a-z n-za-m'"""
    trap.plant(script, repository)
    assert len(run.check()) == 1
    trap.plant("git add private", repository / "n")
    assert git("ls-files", cwd=repository / "n") == ""
    assert len(run.finish()) == 1


def test_a_hook_that_is_a_dependency_has_no_mount_to_stop_a_reinstall(repository, trap):
    script = "hook node_modules/tool; ln -s ../../node_modules/tool/pre-commit .git/hooks"
    trap.plant(script, repository)
    run = Run(repository)
    assert run.copies == {}
    trap.plant("rm -r node_modules; hook node_modules/tool", repository)
    assert run.check() == []
    (repository / "node_modules/tool" / HOOK).write_text("written by the command")
    assert "quarantined" in run.check()[0]


def test_what_the_user_does_while_git_work_comes_back_is_untouched(repository, trap):
    run = Run(repository)
    git("init", "-q", "n", cwd=repository)
    run.finish()
    trap.plant("hook n/.git/hooks; git init -q --bare b; hook b/hooks", repository)
    run.guard.check_rebuilt(run.candidates())
    assert [message.partition(":")[0] for message in run.messages] == ["b/hooks/pre-commit"]


def test_a_write_that_leaves_no_time_is_not_the_users(trap):
    if not os.path.isdir("/dev/shm"):
        pytest.skip("needs a tmpfs, where a write through a mapping leaves the times as they are")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        git("init", "-q", workspace := Path(name))
        run = Run(workspace)
        trap.plant("git init -q n; hook n/.git/hooks", workspace)
        hook = workspace / "n/.git/hooks" / HOOK
        made = hook.stat().st_ctime_ns
        eventually(lambda: files.is_settled(files.stamp(hook)))
        assert run.check(made_by_user=True) == []
        with hook.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[-2] = mapped[-2] + 1
        run.guard.finish(run.candidates(), lambda path: path.stat().st_ctime_ns == made)
        assert not hook.exists()


def test_one_script_may_be_several_hooks(repository, trap):
    script = """git init -q node_modules/n; cd node_modules/n; hook .
        for name in pre-commit pre-push; do ln -s ../../pre-commit .git/hooks/$name; done"""
    trap.plant(script, repository)
    eventually(lambda: files.is_settled(files.stamp(repository / "node_modules/n" / HOOK)))
    assert Run(repository).finish() == []
