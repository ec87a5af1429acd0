"""`crenel undo` and `redo`, on steps that the tests lay down."""

import json
import os
import random

import pytest

from crenel.engine.workspace.checkpoints.history import in_force
from support.mutations import mutate
from support.steps import Steps, tree
from support.terminal import Terminal
from support.undoing import redo, shell, undo, undone, words


def test_a_folder_that_a_partial_undo_needs_gets_its_first_mode(run, workspace):
    before = tree(workspace)
    for script in ("rm src/a.txt", "rmdir src", "mkdir -m 777 src", "rmdir src"):
        run.run(script)
    undo(run, step=1)
    undo(run)
    assert tree(workspace) == before


@pytest.mark.parametrize("seed", range(25))
def test_every_step_of_random_changes_can_be_reached(workspace, seed):
    mutate(workspace, f"tree {seed}", 80)
    states, run = [tree(workspace)], Steps(workspace)
    for step in range(4):
        mutate(workspace, f"{seed} {step}", 15)
        run.checkpoint()
        states.append(tree(workspace))
    stops = [4, *sorted(random.Random(seed).sample(range(1, 4), 2), reverse=True), 0]
    for stop in stops[1:]:
        undo(run, after=stop)
        assert tree(workspace) == states[stop]
    while in_force(run.history.operations()):
        redo(run)
        assert tree(workspace) in states
    assert tree(workspace) == states[4]


def test_it_merges_around_edits_from_outside_and_after_the_run(run, cli):
    run.run("sed -i 's/^2$/agent/' src/a.txt")
    run.run("sed -i 's/^4$/during/' src/a.txt; echo x > own", by="outside")
    run.run("sed -i 's/^6$/agent/' src/a.txt; chmod +x src/a.txt")
    shell(run, "sed -i 's/^8$/after/' src/a.txt; chmod o-r src/a.txt")
    done = cli("undo", "-y")
    assert "changes from outside stay, in 2 files" in done.stderr
    assert (words(run), words(run, "own")) == ("1 2 3 during 5 6 7 after 9", "x")
    assert (run.workspace / "src/a.txt").stat().st_mode & 0o777 == 0o640
    shell(run, "echo last >> src/a.txt")
    assert cli("redo", "-y").returncode == 0
    assert words(run) == "1 agent 3 during 5 agent 7 after 9 last"
    assert cli("undo", "-y", "--all").returncode == 0
    assert words(run) == "1 2 3 4 5 6 7 after 9 last"
    assert not (run.workspace / "own").exists()


def test_one_step_some_paths_and_then_the_rest(run, cli, workspace):
    start = tree(workspace)
    run.run("sed -i 's/^1$/one/' src/a.txt")
    run.run("sed -i 's/^9$/nine/' src/a.txt; rm notes")
    run.run("rm -r src; mkdir src; echo new > src/b; echo new > srcs")
    end = tree(workspace)
    assert cli("undo", "-y", "--step", 3, "--", ".", cwd=workspace / "src").returncode == 0
    assert sorted(tree(workspace)) == ["src", "src/a.txt", "srcs"]
    assert cli("undo", "-y", "--step", 1).returncode == 0
    assert (words(run), undone(run)) == ("1 2 3 4 5 6 7 8 nine", ["yes", "no", "partly"])
    assert cli("undo", "-y", "--to", 0).returncode == 0
    assert (tree(workspace), undone(run)) == (start, ["yes"] * 3)
    assert "nothing to undo" in cli("undo").stderr
    assert "no checkpoint has such a change to typo" in cli("undo", "--", "typo").stderr
    assert [cli("redo", "-y").returncode for _ in range(4)] == [0, 0, 0, 2]
    assert (tree(workspace), undone(run)) == (end, ["no"] * 3)


def test_a_step_that_a_later_one_cancelled_is_undone_with_it(run, workspace):
    start = tree(workspace)
    run.run("echo agent > notes; touch other")
    run.run("echo mine > notes")
    undo(run, step=1)
    undo(run)
    assert tree(workspace) == start


def test_a_file_comes_back_with_the_folders_that_it_needs(run, workspace):
    run.run("chmod 750 src")
    run.run("rm -r src notes")
    undo(run, paths=("src/a.txt",))
    assert {path: mode & 0o777 for path, (mode, _) in tree(workspace).items()} == {
        "src": 0o750,
        "src/a.txt": 0o644,
    }


def test_a_conflict_changes_nothing_and_gives_the_options(run, cli, workspace):
    run.run("sed -i 's/^2$/agent/' src/a.txt; rm notes; echo agent > new")
    shell(run, "sed -i 's/agent/user/' src/a.txt new")
    before = tree(workspace)
    done = cli("undo", "-y")
    assert (done.returncode, tree(workspace)) == (1, before)
    assert "src/a.txt was changed later in the same lines" in done.stderr
    assert "new was changed later" in done.stderr
    assert "--on-conflict skip" in done.stderr
    assert cli("undo", "-y", "--on-conflict=skip").returncode == 0
    assert (words(run, "notes"), words(run, "new")) == ("mine", "user")
    assert cli("undo", "-y", "--on-conflict=overwrite").returncode == 0
    assert (words(run), (workspace / "new").exists()) == ("1 2 3 4 5 6 7 8 9", False)
    redo(run)
    redo(run)
    assert tree(workspace) == before


def test_it_asks_first_and_lists_what_is_in_doubt(run, cli, workspace):
    run.run("rm notes", by="unknown")
    refused = cli("undo")
    assert (refused.returncode, "Add -y" in refused.stderr) == (2, True)
    assert cli("undo", "--dry-run").stdout == "restore notes\n"
    listed = json.loads(cli("undo", "--dry-run", "--output=json").stdout)
    assert listed == {"action": "restore", "path": "notes", "folder": False, "unknown": True}
    for answer, code in (("n", 1), ("y", 0)):
        assert not (workspace / "notes").exists()
        with Terminal(["undo"], workspace, columns=300) as terminal:
            terminal.expect("Go on? [y/N]")
            assert f"run {run.id[:8]} (make test) in {workspace}" in terminal.text()
            assert "from outside the sandbox: notes" in terminal.text()
            terminal.type(f"{answer}\n")
            assert terminal.exit_code() == code
    assert words(run, "notes") == "mine"


def test_without_a_run_it_stays_in_this_project(workspace, cli, tmp_path):
    mine = Steps(workspace, age=60)
    mine.run("touch made")
    (other := tmp_path / "other").mkdir()
    Steps(other).run("touch made")
    assert cli("undo", "-y").returncode == 0
    assert (os.listdir(workspace), os.listdir(other)) == ([], ["made"])
    Steps(workspace)
    assert cli("redo", "-y").returncode == 0
    assert os.listdir(workspace) == ["made"]
    assert "no run was made in this project" in cli("undo", "-y", cwd=tmp_path).stderr
