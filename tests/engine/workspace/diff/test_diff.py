"""`crenel diff` and the summary at exit."""

import json
import subprocess

import pytest

from crenel.engine.workspace.diff.patch import patch
from crenel.engine.workspace.diff.review import Review
from crenel.engine.workspace.diff.summary import summarise
from crenel.engine.workspace.diff.timeline import Selection
from support.backends import need
from support.mutations import mutate
from support.steps import Steps, as_git_sees, build, tree
from support.terminal import Terminal


@pytest.fixture
def run(workspace):
    (workspace / "src").mkdir()
    (workspace / "src/a.txt").write_text("".join(f"{n}\n" for n in range(1, 21)))
    (workspace / "notes").write_text("mine\n")
    return Steps(workspace)


def changed_lines(done):
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    return [line for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]


@pytest.mark.parametrize("seed", range(25))
def test_git_applies_the_patch_in_both_directions(workspace, tmp_path, seed):
    need("git")
    mutate(workspace, f"tree {seed}", 80)
    before, run = tree(workspace), Steps(workspace)
    for step in range(3):
        mutate(workspace, f"{seed} {step}", 20)
        run.checkpoint()
    files = Review(run.history, run.store).files()
    text = b"".join(line for file in files for line in patch(file, workspace))
    for start, end, flags in ((before, tree(workspace), []), (tree(workspace), before, ["-R"])):
        copy = build(tmp_path / f"copy{len(flags)}", start)
        command = ["git", "apply", "--whitespace=nowarn", *flags]
        subprocess.run(command, input=text, cwd=copy, check=True)
        assert as_git_sees(tree(copy)) == as_git_sees(end)


def test_a_binary_patch_applies_in_a_sha256_repository(run, cli, workspace):
    need("git")
    run.run(r"printf '\0x' > notes; printf '\0y' > new")
    subprocess.run(["git", "init", "-q", "--object-format=sha256"], cwd=workspace, check=True)
    text = cli("diff").stdout.encode()
    subprocess.run(["git", "apply", "-R"], input=text, cwd=workspace, check=True)
    assert (workspace / "notes").read_text() == "mine\n" and not (workspace / "new").exists()


def test_the_patch_is_the_one_that_git_writes(run, cli, tmp_path):
    need("git")
    build(tmp_path / "a", tree(run.workspace))
    run.run("sed -i '2s/.*/def f/;18d' src/a.txt; printf x >> notes; chmod +x notes")
    build(tmp_path / "b", tree(run.workspace))
    command = ["git", "diff", "--no-index", "--no-prefix", "a", "b"]
    theirs = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert theirs and cli("diff").stdout == theirs


def test_edits_from_outside_are_not_in_the_runs_diff(run, cli):
    run.run("sed -i 's/^2$/two/' src/a.txt; seq 9 > new")
    run.run("sed -i 's/^5$/user/' src/a.txt new; echo more >> notes", by="outside")
    run.run("sed -i 's/^9$/nine/' src/a.txt new")
    done = cli("diff", "--", "src")
    assert changed_lines(done) == ["-2", "+two", "-9", "+nine"]
    assert "in 1 file, are shown only with --all" in done.stderr
    assert "+user" not in changed_lines(cli("diff"))
    assert {"+user", "+more"} < {*changed_lines(cli("diff", "--all"))}


def test_a_wiped_out_edit_of_the_users_is_shown(run, cli):
    run.run("echo agent >> notes")
    run.run("echo user >> notes", by="outside")
    run.run("echo mine > notes")
    assert "-user" in changed_lines(cli("diff"))
    assert summarise(run.history, run.store).files == {"created": 0, "changed": 1, "deleted": 0}


def test_steps_stat_and_json(run, cli, workspace):
    run.run("echo x >> notes; echo y > src/b")
    run.run("rm src/a.txt; printf '\\0' > \"$(printf 'caf\\351')\"", by="unknown")
    assert changed_lines(cli("diff", run.id[:8], "--step", 1)) == ["+x", "+y"]
    assert changed_lines(cli("diff", "--", "b", cwd=workspace / "src")) == ["+y"]
    assert cli("diff", "--stat").stdout.endswith("\n4 files, +2 -20 lines\n")
    assert "Bash: echo x >> notes" in cli("diff", "--steps").stdout.splitlines()[1]
    steps = cli("diff", "--steps", "--output=json", "--", "src/a.txt").stdout
    assert (json.loads(steps)["number"], json.loads(steps)["removed"]) == (2, 20)
    files = [*map(json.loads, cli("diff", "--output=json").stdout.splitlines())]
    assert [(f["path"], f["change"], f["by"], f["binary"]) for f in files[:2]] == [
        ("caf\\xe9", "created", "unknown", True),
        ("notes", "changed", "command", False),
    ]
    assert files[1]["patch"].endswith(" mine\n+x\n")


def test_a_terminal_gets_colour_and_no_control_character(run, workspace):
    run.run("printf '\\033]0;title\\007\\r\\n' > \"$(printf 'a\\033[2J')\"")
    with Terminal(["diff"], workspace) as terminal:
        assert terminal.exit_code() == 0
        assert "a\\x1b[2J (created)" in terminal.text()
        assert b"\x1b[32m+\\x1b]0;title\\x07\\r\x1b[0m" in terminal.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--step", "7"], "has no step 7"),
        (["--step", "0"], "has no step 0"),
        (["--", "../elsewhere"], "is outside the run's folder"),
        (["--", ""], "not a path"),
        (["notes"], "put `--` before it"),
    ],
)
def test_bad_arguments(run, cli, arguments, message):
    run.run("echo x >> notes", by="outside")
    done = cli("diff", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_lines_have_kinds_and_numbers(run):
    before = run.history.stamp()
    run.run("sed -i 's/^9$/a\\tb/;1d' src/a.txt; chmod 600 src/a.txt")
    (file,) = Review(run.history, run.store).files(Selection(step=1))
    assert [(n.kind, n.text, n.old_number, n.new_number) for n in file.lines(context=1)] == [
        ("note", "mode 644 → 600", None, None),
        ("hunk", "@@ -1,2 +1 @@", None, None),
        ("removed", "1", 1, None),
        ("context", "2", 2, 1),
        ("hunk", "@@ -8,3 +7,3 @@", None, None),
        ("context", "8", 8, 7),
        ("removed", "9", 9, None),
        ("added", "a   b", None, 8),
        ("context", "10", 10, 9),
    ]
    assert run.history.stamp() != before


def test_the_summary(run, workspace):
    assert summarise(run.history, run.store).lines == []
    run.run("echo 1 > data.big", by="outside")
    run.run("mkdir .vscode empty; echo {} > .vscode/tasks.json; echo x > .envrc; seq 5 > draft")
    left_out = ["node_modules"]
    run.run("rm draft notes; echo 21 >> src/a.txt; echo 2 >> data.big", left_out=left_out)
    run.run("echo 22 >> src/a.txt", by="unknown")
    summary = summarise(run.history, run.store)
    assert summary.lines == [
        "files: 2 created, 2 changed, 1 deleted (+4 -1 lines)",
        "your tools may run these, so review them first: .envrc, .vscode/tasks.json",
        "changed, and cannot be undone: node_modules/, data.big",
        "1 file changed from outside, which undo leaves alone; "
        "1 of the run's files may have been changed from outside",
        f"review → crenel diff {run.id[:8]}; take back → crenel undo {run.id[:8]}",
    ]
    assert summary.files == {"created": 2, "changed": 2, "deleted": 1}
