"""`crenel apply` and its undo, over copies in which the test makes each step."""

import json
import os
import shutil
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from crenel.engine.util import paths
from crenel.engine.workspace.apply import execute
from crenel.engine.workspace.apply.held_back import obeyed_on_host
from crenel.engine.workspace.apply.host_git import ignored
from crenel.engine.workspace.apply.log import one_at_a_time
from crenel.engine.workspace.apply.plan import ApplyRequest, plan_apply
from crenel.engine.workspace.apply.unapplied import has_unapplied_work
from crenel.engine.workspace.checkpoints.changes import FileChange, FileState
from crenel.engine.workspace.checkpoints.garbage_collection import collect
from crenel.engine.workspace.checkpoints.store import Store
from crenel.engine.workspace.undo import execute as undo_execute
from support.fixtures import CRENEL
from support.isolated_steps import IsolatedSteps
from support.steps import Steps, tree


@pytest.fixture
def folder(workspace):
    (workspace / "src").mkdir()
    (workspace / "src/a.txt").write_text("".join(f"{n}\n" for n in range(1, 10)))
    (workspace / "notes").write_text("mine\n")
    return workspace


@pytest.fixture
def run(folder):
    return IsolatedSteps(folder)


def edit(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def words(folder):
    return " ".join((folder / "src/a.txt").read_text().split())


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_work_merges_with_the_users_edits_and_is_undone_and_redone(run, folder, cli):
    assert not has_unapplied_work(run.id)
    run.run("sed -i s/2/two/ src/a.txt; mkdir -p new/empty; echo hi >new/b; ln -s b new/c")
    run.run("rm notes; chmod 700 src/a.txt; echo gone >tmp; rm tmp")
    edit(folder, "sed -i s/8/eight/ src/a.txt; echo kept >other")
    before, in_copy = tree(folder), tree(run.workspace)
    listed = cli("apply", run.id, "--dry-run").stdout
    assert listed.splitlines() == [
        *("create  new/b", "create  new/c", "create  new/empty/"),
        *("delete  notes", "change  src/a.txt"),
    ]
    assert "Add -y" in cli("apply", run.id).stderr
    assert tree(folder) == before and has_unapplied_work(run.id)

    assert "applied: 3 created, 1 changed, 1 deleted" in succeeds(cli("apply", run.id, "-y"))
    after = tree(folder)
    assert words(folder) == "1 two 3 4 5 6 7 eight 9"
    assert {*after} == {*in_copy, "other"} and after["src/a.txt"][0] & 0o777 == 0o700
    assert not has_unapplied_work(run.id)
    assert "nothing to apply" in succeeds(cli("apply", run.id))

    collect(1 << 30)
    assert "undo of the apply of" in succeeds(cli("undo", "-y"))
    assert (tree(folder), tree(run.workspace)) == (before, in_copy) and has_unapplied_work(run.id)
    succeeds(cli("redo", "-y"))
    assert tree(folder) == after and not has_unapplied_work(run.id)
    succeeds(cli("undo", "-y"))
    succeeds(cli("apply", run.id, "-y"))
    assert tree(folder) == after
    listed = map(json.loads, cli("diff", "--steps", "--output=json").stdout.splitlines())
    assert [(each["files"], each["undone"]) for each in listed if "apply" in each] == [
        (4, "yes"),
        (4, "no"),
    ]
    assert "no undo to reverse" in cli("redo", run.id, "-y").stderr


@pytest.mark.parametrize(
    ("theirs", "mine", "said"),
    [
        ("sed -i s/2/two/ src/a.txt", "sed -i s/2/II/ src/a.txt", "a.txt was changed in the same"),
        ("echo x >>notes", "rm notes", "notes was changed by the run, and deleted in your"),
        ("rm notes", "echo x >>notes", "notes was deleted by the run, and changed in your"),
        ("mv notes a", "git init -q; mv notes b", "to a by the run, and renamed to b in your"),
        ("rm notes", "git init -q; mv notes b", "deleted by the run, and renamed to b in your"),
        ("ln -sf src/a.txt notes", "git init -q; mv notes b", "notes was changed by the run, and"),
        ("mv notes a", "rm notes", "notes was renamed to a by the run, and is gone"),
        ("echo a >new", "echo b >new", "new was created both"),
        (r"printf '\0a' >notes", r"printf '\0b' >notes", "notes is binary"),
        ("echo a >src/b", "mv src lib; ln -s lib src", "src/b needs src to be a folder"),
    ],
)
def test_a_conflict_changes_nothing_and_names_the_file(run, folder, cli, theirs, mine, said):
    run.run(f"{theirs}; echo fine >also")
    edit(folder, mine)
    before = tree(folder)
    for options in (["-y"], ["--dry-run"]):
        done = cli("apply", run.id, *options)
        assert done.returncode == 1 and said in done.stderr and "--on-conflict skip" in done.stderr
    assert tree(folder) == before
    succeeds(cli("apply", run.id, "-y", "--on-conflict", "skip"))
    assert tree(folder) == before | {"also": tree(run.workspace)["also"]}
    assert has_unapplied_work(run.id)


def test_what_git_tracks_or_lies_beyond_a_link_is_not_ignored(folder):
    edit(folder, "git init -q; printf 'build\n*.o\n' >.gitignore; mkdir build; ln -s src link")
    edit(folder, "touch build/kept 'a*.o' ab.o; git add -f build/kept ab.o; git init -q inner")
    asked = ["build", "build/kept", "build/new/x", "a*.o", "ab.o", "link/b.o", "inner/c.o", "notes"]
    assert ignored(folder, asked) == {"build/new/x", "a*.o"}


def test_an_ignored_by_product_is_no_conflict(folder, cli):
    edit(folder, "git init -q; printf '.*\\nout/\\nnotes' >.git/info/exclude; git add -f notes")
    run, script = IsolatedSteps(folder), "mkdir out; echo {} | tee .coverage .env out/x >notes"
    run.run(script.format("theirs") + "; echo fine >also")
    edit(folder, script.format("mine too"))
    planned = map(json.loads, cli("apply", run.id, "-y", "--output=json").stdout.splitlines())
    assert {each["path"] for each in planned if each["action"] == "conflict"} == {".env", "notes"}
    edit(folder, "rm .env; echo mine >notes")
    assert "yours stay: .coverage, out/x" in succeeds(cli("apply", run.id, "-y"))
    assert (folder / "out/x").read_text() == "mine too\n" and (folder / "also").exists()
    assert not has_unapplied_work(run.id)


def test_an_ignored_note_that_conflicts_stays_unapplied(folder, cli):
    edit(folder, "git init -q; echo notes >.git/info/exclude")
    (run := IsolatedSteps(folder)).run("echo theirs >notes; echo fine >also")
    edit(folder, "echo precious >notes")
    for _ in range(2):
        said = succeeds(cli("apply", run.id, "-y"))
        assert "overwrite`: notes" in said and "counts as applied" not in said
    assert (folder / "also").exists() and has_unapplied_work(run.id)
    succeeds(cli("apply", run.id, "-y", "--on-conflict=overwrite"))
    assert (folder / "notes").read_text() == "theirs\n" and not has_unapplied_work(run.id)


def test_applied_output_is_older_than_the_users_unbuilt_edit(folder, cli):
    edit(folder, "git init -q; echo built >.git/info/exclude")
    (run := IsolatedSteps(folder)).run("cp notes built; echo x >source")
    (folder / "notes").write_text("newer")
    os.utime(folder / "notes", (time.time(),) * 2)
    succeeds(cli("apply", run.id, "-y"))
    built, notes, source = ((folder / n).stat().st_mtime for n in ("built", "notes", "source"))
    assert built < min(notes, source)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("one", "other", "path", "mode"),
    [
        ("rm notes", "rm notes; mkdir notes; echo x >notes/b; chmod 755 notes/b", "notes/b", 0o755),
        ("rm -r src", "rm -r src; echo x >src; chmod 644 src", "src", 0o644),
        ("mv notes b; chmod 644 b", "mv notes b; chmod 644 b", "b", 0o644),
        ("mv src/a.txt b", "chmod 755 src/a.txt", "b", 0o755),
    ],
)
def test_what_git_merges_is_merged(run, folder, cli, one, other, path, mode, swapped):
    run.run(other if swapped else one)
    edit(folder, f"git init -q; {one if swapped else other}")
    succeeds(cli("apply", run.id, "-y"))
    assert (folder / path).stat().st_mode == stat.S_IFREG | mode
    assert not has_unapplied_work(run.id)


def test_overwrite_does_not_claim_a_folder_that_stays(run, folder, cli):
    run.run("echo theirs >notes")
    edit(folder, "rm notes; mkdir notes; echo x >notes/b")
    said = succeeds(cli("apply", run.id, "-y", "--on-conflict=overwrite"))
    assert "conflict: notes" in said and "replaced" not in said


def test_the_diff_of_a_copy_has_what_came_through_exec(run, cli):
    edit(run.workspace, "echo typed >notes")
    run.checkpoint(by="outside")
    assert "+typed" in cli("diff", run.id).stdout


@pytest.mark.parametrize("run_renames", [True, False])
def test_edits_follow_a_rename(run, folder, cli, run_renames):
    scripts = ["sed s/9/nine/ src/a.txt >b; rm src/a.txt", "sed -i s/2/two/ src/a.txt"]
    theirs, mine = scripts if run_renames else reversed(scripts)
    run.run(theirs)
    edit(folder, f"git init -q; echo '*~' >.gitignore; cp src/a.txt backup~; {mine}")
    before = tree(folder)
    assert "src/a.txt → b" in succeeds(cli("apply", run.id, "-y"))
    assert (folder / "b").read_text().split() == ["1", "two", *"345678", "nine"]
    assert not (folder / "src/a.txt").exists() and not has_unapplied_work(run.id)
    succeeds(cli("undo", run.id, "-y"))
    assert tree(folder) == before and has_unapplied_work(run.id)


def test_work_that_the_user_discarded_can_be_applied_again(run, folder, cli):
    run.run("echo a >a")
    succeeds(cli("apply", run.id, "-y"))
    (folder / "a").unlink()
    assert "first run `crenel undo" in succeeds(cli("apply", run.id, "-y"))
    assert "unapplied again" in succeeds(cli("undo", run.id, "-y"))
    succeeds(cli("apply", run.id, "-y"))
    assert (folder / "a").exists()


def test_overwrite_saves_the_users_version(run, folder, cli):
    run.run("echo theirs >notes")
    edit(folder, "echo precious >notes")
    succeeds(cli("apply", run.id, "-y", "--on-conflict", "overwrite"))
    assert (folder / "notes").read_text() == "theirs\n"
    succeeds(cli("undo", run.id, "-y"))
    assert (folder / "notes").read_text() == "precious\n"


def test_the_base_advances_by_path_and_across_resumed_runs(run, folder, cli):
    run.run("sed -i s/2/two/ src/a.txt; echo theirs >notes")
    succeeds(cli("apply", run.id, "-y", "--", "src"))
    assert (folder / "notes").read_text() == "mine\n" and has_unapplied_work(run.id)
    assert "no change to lib" in cli("apply", run.id, "-y", "--", "lib").stderr
    edit(folder, "sed -i s/two/TWO/ src/a.txt")
    resumed = IsolatedSteps(folder, resumes=run)
    resumed.run("sed -i s/7/seven/ src/a.txt")
    whole, new = (cli("diff", resumed.id, *more).stdout for more in ([], ["--unapplied"]))
    assert "+two" in whole and "+two" not in new and "+theirs" in new and "+seven" in new
    succeeds(cli("apply", run.id, "-y"))
    assert words(folder) == "1 TWO 3 4 5 6 seven 8 9"
    assert not has_unapplied_work(run.id) and not has_unapplied_work(resumed.id)
    succeeds(cli("undo", resumed.id, "-y", "--", "notes"))
    assert [*filter(None, cli("apply", run.id, "--dry-run").stdout.split("\n"))] == [
        "change  notes"
    ]


def test_an_undo_in_the_copy_is_part_of_what_is_applied(run, folder, cli):
    run.run("echo one >first")
    run.run("echo two >second")
    assert "in its copy of" in succeeds(cli("undo", "-y", "--", "first"))
    succeeds(cli("apply", run.id, "-y"))
    assert {*tree(folder)} == {"src", "src/a.txt", "notes", "second"}
    IsolatedSteps(folder, resumes=run).run("echo three >third")
    succeeds(cli("undo", run.id, "--step", "2", "-y"))
    assert (folder / "second").exists()
    succeeds(cli("apply", run.id, "-y"))
    assert {*tree(folder)} == {"src", "src/a.txt", "notes", "third"}


def test_an_apply_outlasts_its_copy(run, folder, cli):
    before = tree(folder)
    run.run("echo new >notes")
    succeeds(cli("apply", run.id, "-y"))
    shutil.rmtree(run.copy.folder)
    assert "no longer kept" in cli("undo", run.id, "--step", "1", "-y").stderr
    succeeds(cli("undo", run.id, "-y"))
    assert tree(folder) == before and has_unapplied_work(run.id)
    succeeds(cli("apply", run.id, "-y"))
    assert (folder / "notes").read_text() == "new\n"


def test_unread_files_come_from_the_copy_and_are_never_linked(folder, cli):
    edit(folder, "echo old >changed.big; echo old >deleted.big; echo old >both.big")
    before, run = tree(folder), IsolatedSteps(folder)
    run.run("echo newer >changed.big; rm deleted.big; echo made >made.big; echo run >>both.big")
    edit(folder, "echo user >>both.big")
    assert "both.big was changed both" in cli("apply", run.id, "-y").stderr
    succeeds(cli("apply", run.id, "-y", "--on-conflict=skip"))
    assert (folder / "changed.big").read_text() == "newer\n" and not (
        folder / "deleted.big"
    ).exists()
    assert (folder / "made.big").stat().st_nlink == 1
    run.run("echo again >>made.big")
    edit(run.workspace, "echo unseen >>made.big")
    assert "has changed in the copy" in cli("apply", run.id, "-y", "--", "made.big").stderr
    run.checkpoint()
    succeeds(cli("apply", run.id, "-y", "--", "made.big"))
    assert (folder / "made.big").read_text() == "made\nagain\nunseen\n"
    succeeds(cli("undo", run.id, "-y"))
    succeeds(cli("undo", run.id, "-y"))
    assert tree(folder) == before | {"both.big": (before["both.big"][0], b"old\nuser\n")}


def test_what_the_host_may_run_comes_first_and_what_git_obeys_never_comes(folder, cli):
    edit(
        folder, "git init -q; git config core.hooksPath tools/hooks; git config include.path ../gc"
    )
    run = IsolatedSteps(folder)
    run.run(
        "mkdir -p tools/hooks bare/objects bare/refs; echo evil >tools/hooks/pre-commit; "
        "echo doc >tools/hooks/README; echo '[core]' | tee gc >bare/config; echo x >bare/HEAD; "
        "echo x >.envrc; ln -s /etc out; ln -s src in; ln -s in/../.. sly; ln -s src .vscode; "
        r"echo x >tool; chmod 4755 tool; echo x >$(printf 'a\033b')"
    )
    planned = cli("apply", run.id, "--dry-run", "--output=json").stdout.splitlines()
    review = {each["path"] for each in map(json.loads, planned) if each["action"] == "review"}
    assert review == {".envrc", ".vscode", "out", "sly", "tool"}
    said = succeeds(cli("apply", run.id, "-y"))
    assert said.startswith(
        "crenel: your tools may run these, so review them first: .envrc, .vscode"
    )
    assert "out → /etc" in said and "\x1b" not in said and "tools/hooks/pre-commit" in said
    found = tree(folder)
    assert "tools/hooks/README" in found and not found["tool"][0] & stat.S_ISUID
    assert not {"tools/hooks/pre-commit", "gc", "bare/config", "bare/HEAD"} & {*found}

    edit(folder, "rm -r tools")
    linker = IsolatedSteps(folder)
    linker.run("mkdir -p other/hooks; echo evil >other/hooks/pre-commit; ln -s other tools")
    succeeds(cli("apply", linker.id, "-y"))
    assert not os.path.lexists(folder / "tools")


def test_the_users_hooks_path_counts_in_a_repository_that_the_apply_makes(folder, monkeypatch):
    (config := folder.parent / "gitconfig").write_text("[core]\nhooksPath = .hooks\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    hook = FileChange("new/.hooks/pre-commit", None, FileState(stat.S_IFREG | 0o755))
    assert obeyed_on_host(folder, [hook], set()) == set()
    assert obeyed_on_host(folder, [hook], {"new/.git"}) == {hook.path}


def test_crenels_own_folders_are_never_written(run, folder, cli, monkeypatch):
    monkeypatch.setattr(paths, "config_dir", lambda: folder / "dotfiles/crenel")
    run.run("mkdir -p dotfiles/crenel; echo x | tee dotfiles/other >dotfiles/crenel/config.yaml")
    assert "`crenel diff`: dotfiles/crenel\n" in succeeds(cli("apply", run.id, "-y"))
    assert os.listdir(folder / "dotfiles") == ["other"]


def test_folders_in_no_checkpoint_are_named_and_hold_the_copy(run, cli):
    run.checkpoint(left_out=["node_modules"])
    assert has_unapplied_work(run.id)
    assert "build them again here: node_modules/" in succeeds(cli("apply", run.id, "-y"))
    assert not has_unapplied_work(run.id)
    run.run("mkdir -p web/node_modules web/.git")
    said = succeeds(cli("apply", run.id, "-y"))
    assert "not applied: web/.git" in said and "web/node_modules/" in said
    (run.workspace / "data").mkdir()
    run.checkpoint(left_out=["data"])
    assert f"take them from {run.workspace}: data" in succeeds(cli("apply", run.id, "-y"))
    assert has_unapplied_work(run.id)


@pytest.mark.parametrize("meanwhile", ["echo mine >new", "echo more >>notes"])
def test_a_stale_plan_changes_nothing(run, folder, meanwhile):
    run.run("echo a >a; echo theirs | tee new >notes")
    plan = plan_apply(run.id, Store(), ApplyRequest())
    edit(folder, meanwhile)
    before = tree(folder)
    with one_at_a_time(), pytest.raises(undo_execute.StalePlan):
        execute.carry_out(plan)
    assert tree(folder) == before and has_unapplied_work(run.id)


def test_an_agreed_plan_is_merged_again_unless_it_would_do_something_else(folder):
    plans = []
    for script in ("s/1/one/", "s/9/nine/", "s/1/uno/"):
        (run := IsolatedSteps(folder)).run(f"sed -i {script} src/a.txt")
        plans.append(plan_apply(run.id, Store(), ApplyRequest()))
    assert [*map(execute.carry_out_as_agreed, plans[:2])] == [[], []]
    with pytest.raises(undo_execute.StalePlan):
        execute.carry_out_as_agreed(plans[2])
    assert words(folder) == "one 2 3 4 5 6 7 8 nine"
    run.run("sed -i s/uno/1/ src/a.txt; echo a >shown")
    plan = plan_apply(run.id, Store(), ApplyRequest())
    run.run("echo b >unseen")
    assert execute.carry_out_as_agreed(plan) == []
    assert (folder / "shown").exists() and not (folder / "unseen").exists()


def test_an_interrupted_apply_is_finished(run, folder, cli, monkeypatch):
    before = tree(folder)
    run.run("echo a >a; echo z >z; rm notes")
    put = undo_execute._Writer._put

    def interrupted(writer, write):
        if write.path == "z":
            raise KeyboardInterrupt
        put(writer, write)

    with monkeypatch.context() as patch:
        patch.setattr(undo_execute._Writer, "_put", interrupted)
        assert cli("apply", run.id, "-y").returncode == 130
    assert (folder / "a").exists() and has_unapplied_work(run.id)
    assert "the apply is finished" in succeeds(cli("apply", run.id, "-y"))
    assert tree(folder) == tree(run.workspace) and not has_unapplied_work(run.id)
    succeeds(cli("undo", run.id, "-y"))
    assert tree(folder) == before


def test_applies_at_once_take_turns(folder):
    runs = {line: IsolatedSteps(folder) for line in (1, 5, 9)}
    for line, run in runs.items():
        run.run(f"sed -i s/{line}/x/ src/a.txt")

    def apply(run):
        return subprocess.run([*CRENEL, "apply", run.id, "-y"], capture_output=True, text=True)

    with ThreadPoolExecutor() as threads:
        assert all(map(succeeds, threads.map(apply, runs.values())))
    assert words(folder) == "x 2 3 4 x 6 7 8 x"


def test_bad_requests_are_refused(run, folder, cli):
    run.run("echo a >a")
    for arguments, said in [
        ([Steps(folder).id], "wrote straight to its folder"),
        ([run.id, "--branch", "b", "--", "a"], "cannot be given paths"),
        ([run.id, "--", "/etc"], "outside the run's folder"),
        ([], "RUN"),
    ]:
        done = cli("apply", "-y", *arguments)
        assert done.returncode == 2 and said in done.stderr
    shutil.move(folder, folder.with_name("moved"))
    assert "has gone" in cli("apply", run.id, "-y", cwd=folder.parent).stderr
