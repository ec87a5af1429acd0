"""The changes view, over histories in which the test decides each step and its author."""

import shutil
import threading

import pyperclip
import pytest

from crenel.engine.view.diff import DiffRows
from crenel.engine.workspace.diff.review import FileDiff
from crenel.widgets.panes import changes, planners
from support.dashboards import dashboard
from support.steps import Steps, tree

WIDE = 120, 30


@pytest.fixture
def run(workspace):
    (workspace / "code.py").write_text("".join(f"value_{n} = old + {n}\n" for n in range(1, 201)))
    (workspace / "notes.md").write_text("keep me\n")
    steps = Steps(workspace)
    for label, script in {
        "edit": "sed -i '0~20s/old/fresh/' code.py; echo made >new.txt",
        "tidy": "rm notes.md",
    }.items():
        steps.run(f": {label}; {script}")
    return steps


@pytest.fixture
def copied(monkeypatch):
    """The clipboard is mocked: a test machine has none."""
    texts = []
    monkeypatch.setattr(pyperclip, "copy", texts.append)
    return texts


async def test_steps_fold_and_the_whole_run_is_listed_by_file(run):
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.see("▾ 2 Bash: : tidy", "D notes.md", "+11 -10", "+10 -10", "1   -keep me")
        await viewer.press("G", "h")
        await viewer.see("▸ 1 Bash", "2 files +11 -10", without=["A new.txt"])
        await viewer.press("l", "j", "j")
        await viewer.see("  1 +made", without=["value_"])
        await viewer.press("v")
        await viewer.see("The whole run", "3 files", "M code.py", without=["Bash"])


async def test_a_key_typed_right_after_the_first_6_reaches_this_view(run):
    async with dashboard(size=WIDE) as viewer:
        viewer.burst("6v")
        await viewer.see("The whole run")


async def test_only_the_changed_words_are_stressed(workspace):
    (workspace / "a").write_text("total = price * amount\nsomething else\n")
    Steps(workspace).run("printf '# new remark\\ntotal = price * count\\nrewritten\\n' >a")
    async with dashboard(size=(200, 30)) as viewer:
        await viewer.press("6")
        await viewer.see("1   -total = price * amount", "  2 +total = price * count")
        row = viewer.place_of("+total")[1]
        line = viewer.lines[row]
        stressed = (c for x, c in enumerate(line) if viewer.app.screen.get_style_at(x, row).reverse)
        assert "".join(stressed) == "count"
        assert viewer.style_of("amount").reverse and not viewer.style_of("else").reverse


async def test_hunks_pages_search_filter_and_copy(run, copied):
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.enter("/", "change:changed")
        await viewer.see("M code.py", without=["notes.md", "A new.txt"])
        await viewer.press("j", "c")
        await viewer.see("+value_20 ", "Copied")
        await viewer.press("}", "}")
        await viewer.see("+value_60 ", "─ code.py ─", without=["value_40 "])
        await viewer.press("{")
        await viewer.see("+value_40 ")
        await viewer.press(">")
        await viewer.see("+value_100 ", without=["value_40 "])
        await viewer.press("enter")
        await viewer.enter("s", "fresh 180")
        await viewer.on_cursor("+value_180 = fresh + 180")
        await viewer.press("c")
        await viewer.until(lambda: len(copied) == 2)
        await viewer.press("}", "c")
        await viewer.until(lambda: len(copied) == 3)
        assert copied[:2] == ["code.py", "value_180 = fresh + 180"]
        assert copied[2].endswith("\n-value_200 = old + 200\n+value_200 = fresh + 200")
        await viewer.enter("/", "line:removed")
        await viewer.see("-value_20 ", "-value_200 ", without=["+value", "@@"])
        await viewer.press("h")
        await viewer.see("Only the lines that match line:removed")
        await viewer.press("l", "escape", "escape", "escape", "escape")
        await viewer.see("D notes.md", "@@", without=["filter:"])


async def test_a_file_is_undone_from_within_the_diff_and_then_redone(run, workspace):
    after = tree(workspace)
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.click("1 Bash")
        await viewer.see("value_20")
        await viewer.press("enter", "G", "x")
        await viewer.see("Undo new.txt, in step 1", "remove  new.txt", "y do it")
        await viewer.press("escape")
        await viewer.on_cursor("+made")
        assert tree(workspace) == after
        await viewer.press("x")
        await viewer.see("y do it")
        await viewer.press("y")
        await viewer.see("Undone: 1 removed", "part undone", "created · undone")
        assert tree(workspace).keys() == {"code.py"}
        await viewer.press("x")
        await viewer.see("nothing to undo")
        await viewer.press("escape", "X")
        await viewer.see("restore new.txt")
        await viewer.press("y")
        await viewer.see("Redone", without=["undone"])
        assert tree(workspace) == after
        await viewer.press("X")
        await viewer.see("no undo to reverse")


async def test_going_back_to_a_step_undoes_the_later_ones(run, workspace):
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.click("1 Bash")
        await viewer.press("b")
        await viewer.see("after step 1", "Will be: 1 restored")
        await viewer.press("y")
        await viewer.see("Undone")
    assert tree(workspace).keys() == {"code.py", "new.txt", "notes.md"}


async def test_a_conflict_changes_nothing_and_names_a_command_that_works(
    run, workspace, crenel, copied
):
    (workspace / "new.txt").write_text("mine\n")
    before = tree(workspace)
    async with dashboard(size=(200, 30)) as viewer:
        await viewer.press("6")
        await viewer.click("1 Bash")
        await viewer.press("x")
        command = f"undo {run.id[:8]} --on-conflict=skip --step=1"
        await viewer.see("CONFLICT", "new.txt was changed later", command, without=["do it"])
        await viewer.press("y", "c", "escape")
        await viewer.until(lambda: copied == [f"crenel {command}"])
        assert tree(workspace) == before
        assert crenel(*command.split(), "-y").returncode == 0
        await viewer.see("part undone")


async def test_an_edit_made_while_the_plan_is_shown_is_kept(run, workspace):
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.click("A new.txt")
        await viewer.press("x")
        await viewer.see("y do it")
        (workspace / "new.txt").write_text("mine\n")
        await viewer.press("y")
        await viewer.see("new.txt changed in the meantime")
    assert (workspace / "new.txt").read_text() == "mine\n"


async def test_a_step_that_slides_under_the_cursor_is_not_undone(run, workspace, monkeypatch):
    monkeypatch.setattr(changes, "SETTLE_SECONDS", 1000)
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.on_cursor("2 Bash")
        run.run("touch third")
        await viewer.on_cursor("3 Bash")
        await viewer.press("x", "y")
        await viewer.see("only just appeared", without=["Undo step"])
        await viewer.press("j", "j", "x")
        await viewer.see("Undo step 2", "y do it")
        run.run("touch fourth")
        await viewer.see("A fourth")
        await viewer.press("y")
        await viewer.see("Undone: 1 restored")
    assert {"notes.md", "third", "fourth"} <= tree(workspace).keys()


async def test_a_slow_plan_holds_no_key_up_and_takes_no_answer_early(run, workspace, monkeypatch):
    go_on, plan = threading.Event(), planners.undo
    monkeypatch.setattr(planners, "undo", lambda *chosen: go_on.wait(60) and plan(*chosen))
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.see("D notes.md")
        await viewer.press("x", "y")
        await viewer.see("Comparing with the workspace")
        go_on.set()
        await viewer.see("y do it")
        await viewer.press("2", "6", "y")
        await viewer.see("-keep me", without=["y do it"])
    assert not (workspace / "notes.md").exists()


async def test_every_state_has_a_word(workspace, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    run = Steps(workspace)
    run.run("echo 1 >doubtful", by="unknown", left_out=["node_modules"])
    run.run("echo mine >theirs", by="outside")
    run.run("printf '\\0' >image; echo 1 >video.big; ln -s image link; chmod 700 doubtful")
    run.run("mkdir hollow")
    async with dashboard(size=(120, 40)) as viewer:
        await viewer.press("6")
        await viewer.see("unknown +1", "outside +1", "left out node_modules/", "hollow/ created")
        await viewer.click("2 Bash")
        await viewer.see("binary, 1 bytes", "not read", "symbolic link", "→ 700")
        await viewer.click("A theirs")
        await viewer.see("+mine")
        await viewer.press("x")
        await viewer.see("This came from outside", without=["do it"])
        await viewer.press("v")
        await viewer.see("The whole run", "From outside the sandbox", "A theirs")


async def test_changes_from_outside_share_a_row_until_the_next_step(workspace):
    run = Steps(workspace)
    run.run("echo 1 >theirs", by="outside")
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.see("outside +1")
        run.run("echo 2 >>theirs", by="outside")
        await viewer.see("outside +2", without=["outside +1"])
        run.run("touch own")
        run.run("echo 3 >>theirs", by="outside")
        await viewer.see("outside +1", "1 Bash: touch own", "outside +2")


async def test_markup_and_controls_stay_text(workspace):
    run = Steps(workspace)
    (workspace / "[b]\x1b[31m\n\udcff").write_bytes(b"[/x] [@click=app.quit]\x1b[2J\r\xff\n")
    run.checkpoint(label="[b]\x1b[31m")
    name = r"[b]\x1b[31m\n\udcff"
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        shown = r"+[/x] [@click=app.quit]\x1b[2J\r\xff"
        await viewer.see(r"1 [b]\x1b[31m", f"A {name}", shown, without=["\x1b", "\r"])
        await viewer.press("j", "x")
        await viewer.see(f"Undo {name}", f"remove  {name}", without=["\x1b"])


async def test_a_long_line_wraps_and_says_where_it_is_cut(workspace):
    run = Steps(workspace)
    (workspace / "a").write_text(f"{'x' * 200}short\n{'y' * 2500}long\n")
    run.checkpoint()
    async with dashboard(size=(120, 80)) as viewer:
        await viewer.press("6")
        await viewer.see("↳xxx", "short", "Enter shows more", without=["long"])
        await viewer.press("enter", "G", "enter")
        await viewer.see("long")


async def test_a_small_screen_shows_one_half_at_a_time(run):
    async with dashboard(size=(80, 24)) as viewer:
        await viewer.press("6")
        await viewer.see("A new.txt", "-keep me")
        await viewer.pilot.resize_terminal(50, 12)
        await viewer.see("A new.txt", without=["-keep me"])
        await viewer.press("enter")
        await viewer.see("-keep me", without=["A new.txt"])
        await viewer.press("escape", "x")
        await viewer.see("restore notes.md", "y do it")
        await viewer.press("n")
        await viewer.see("A new.txt")


async def test_of_a_large_step_only_what_is_shown_is_read(workspace, monkeypatch):
    run = Steps(workspace)
    run.run("seq -w 2000 | xargs touch")
    read, texts = set(), FileDiff.texts
    monkeypatch.setattr(FileDiff, "texts", lambda file: read.add(file.path) or texts(file))
    monkeypatch.setattr("crenel.engine.view.diff.FILES_SHOWN", 50)
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.see("▸ 1 Bash", "2,000 files", "0001 · created")
        await viewer.press("enter", "G")
        await viewer.see("1,950 more")
        await viewer.press("h", "space", "G")
        await viewer.see("A 2000", "2000 · created")
    assert 0 < len(read) < 150


async def test_a_slow_diff_never_stands_beside_another_row(run, monkeypatch):
    go_on, fetch = threading.Event(), DiffRows.fetch
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.see("-keep me")
        monkeypatch.setattr(DiffRows, "fetch", lambda rows: go_on.wait(60) and fetch(rows))
        await viewer.press("j", "j", "j", "j")
        await viewer.see("Reading…", without=["-keep me"])
        go_on.set()
        await viewer.see("+made")


async def test_damaged_checkpoints_are_told(run):
    shutil.rmtree(run.store.packs)
    async with dashboard(size=WIDE) as viewer:
        await viewer.press("6")
        await viewer.see("D notes.md", "missing or damaged")
        with (run.history.folder / "steps.jsonl").open("a") as file:
            file.write("{\n")
        await viewer.see("A stored file is damaged", without=["notes.md"])
        await viewer.press("3")
        await viewer.see("3 Spans")
