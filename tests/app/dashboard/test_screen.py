"""The run list, the layouts, and what works in every view."""

import shutil
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import orjson
import pyperclip
import pytest

from crenel.engine.record.events import UpstreamFailed
from crenel.widgets import keys
from crenel.widgets.controls.notice import Notice
from crenel.widgets.panes.registry import key_groups
from support.dashboards import dashboard
from support.records import block, crash, exchange, message, sample_run, start_run

HOSTILE = "[/x] [b]bold [@click=app.quit]\x1b[31m"
HOSTILE_SHOWN = r"[/x] [b]bold [@click=app.quit]\x1b[31m"


async def test_with_no_runs_every_view_says_what_to_do_and_every_key_is_harmless():
    async with dashboard() as viewer:
        for view in "12346785":
            await viewer.press(view, *"jGfcnvbh]waJu{}.iUC", "enter", "space")
            await viewer.see("crenel demo")
        sample_run(name="first")
        await viewer.see("first", "INTACT")


async def test_the_run_list_is_live_and_keeps_its_selection():
    old = sample_run(3, name="old", age=7200)
    crash(start_run(["sleep", "9"], name="lost", age=120))
    async with dashboard(old.run_id) as viewer:
        await viewer.press("1")
        await viewer.see("! lost", "crashed", "sleep 9", "2h ago")
        await viewer.on_cursor("exit 3")
        fresh = start_run(name="fresh")
        await viewer.see("● fresh", "working", "3 of 3")
        await viewer.on_cursor("old")
        crash(fresh)
        await viewer.see(without=["working"])
        shutil.rmtree(old.folder)
        await viewer.see("2 of 2", without=["old"])


async def test_a_runs_details_say_where_and_how_it_ran():
    sample_run()
    async with dashboard() as viewer:
        await viewer.press("1", "v")
        await viewer.see("/project", "bubblewrap", "make test")


async def test_choosing_a_run_changes_the_views():
    sample_run(name="busy", age=60)
    start_run(name="quiet").close(0, "command")
    async with dashboard(size=(140, 30)) as viewer:
        await viewer.see("busy", "quiet", "run.exited", without=["database"])
        await viewer.press("]")
        await viewer.see("database")
        await viewer.press("4", "[")
        await viewer.see("This run made no requests")
        await viewer.press("1")
        await viewer.enter("/", "busy")
        await viewer.see("a.test/user", without=["quiet"])


async def test_tabs_footer_zoom_and_resize():
    sample_run()
    async with dashboard(size=(140, 30)) as viewer:
        await viewer.click("4 Network")
        await viewer.press("tab")
        await viewer.see("INTACT", "v verify", "STATE")
        await viewer.press("z")
        await viewer.see("INTACT", without=["STATE"])
        await viewer.press("z", "shift+tab")
        await viewer.click("v hosts")
        await viewer.see("RECEIVED", "STATE")
        await viewer.pilot.resize_terminal(50, 12)
        await viewer.see("4 Network", "a.test", "q quit", without=["STATE", "Spans"])


async def test_the_help_and_the_manual_name_every_key():
    manual = (Path(__file__).parents[3] / "docs/reference/dashboard.md").read_text()
    async with dashboard(size=(160, 90)) as viewer:
        await viewer.press("?")
        for binding in (each for group in key_groups().values() for each in group):
            await viewer.see(binding.tooltip)
            names = " ".join(f"`{name}`" for name in keys.names(binding))
            assert f"| {names} | {binding.tooltip} |" in manual
        await viewer.press("escape")
        await viewer.see("crenel demo")


async def test_the_help_scrolls_by_lines():
    async with dashboard() as viewer:
        await viewer.press("?", "j", "j")
        await viewer.see("for the rest of this run", without=["Allow the selected request"])
        await viewer.press("k")
        await viewer.see("Allow the selected request", without=["Approvals, from"])


async def test_the_palette_runs_a_command_by_name():
    sample_run()
    async with dashboard() as viewer:
        await viewer.press(":")
        await viewer.see("Copy the row", without=["Allow it", "A page down"])
        await viewer.press(*"light")
        await viewer.see("  light", "Switch between light and dark", without=["Deny it"])
        await viewer.press("enter")
        await viewer.until(lambda: not viewer.app.current_theme.dark)
        await viewer.see("database", without=["Switch between"])
        assert min(viewer.style_of("database").bgcolor.get_truecolor()) > 200


async def test_no_color_leaves_only_greys_and_states_still_read(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    sample_run(1)
    async with dashboard() as viewer:
        await viewer.see("✗ exit 1", "BLOCK", "ALLOW", "▌")
        for text in ("exit 1", "BLOCK", "2 Logs", "q quit"):
            style = viewer.style_of(text)
            for colour in (style.color, style.bgcolor):
                assert len(set(colour.get_truecolor())) == 1


async def test_markup_and_escapes_from_a_run_stay_text_everywhere():
    recorder = start_run(["echo", HOSTILE], name=HOSTILE)
    recorder.console("stdout", b"[/x] [b]bold\n")
    recorder.event(UpstreamFailed(msg=HOSTILE, note=HOSTILE))
    body = message(HOSTILE.encode(), {"X-Note": HOSTILE})
    recorder.exchange(exchange(path=f"/{HOSTILE}", response=body, error=HOSTILE))
    recorder.close(0, "command")
    async with dashboard(size=(200, 60)) as viewer:
        await viewer.see("│ [/x] [b]bold", f"net.upstream_error {HOSTILE_SHOWN}")
        for key in "345":
            await viewer.press(key)
            await viewer.see(f"a.test/{HOSTILE_SHOWN}", without=["\x1b"])
        await viewer.press("4", "enter")
        await viewer.see(f"X-Note  {HOSTILE_SHOWN}", f"  {HOSTILE_SHOWN}", without=["\x1b"])
        await viewer.press("escape")
        await viewer.enter("/", "[/x]")
        await viewer.see("filter: [/x]")
        viewer.main.post_message(Notice(f"told {HOSTILE}"))
        await viewer.see(f"told {HOSTILE_SHOWN}", f"crenel   {HOSTILE_SHOWN}", without=["\x1b"])


async def test_export_writes_a_bundle_and_never_overwrites(tmp_path, monkeypatch, crenel):
    monkeypatch.chdir(tmp_path)
    bundle = tmp_path / f"crenel-{sample_run().run_id[:8]}.json"
    async with dashboard() as viewer:
        await viewer.press("1", "e", "enter")
        await viewer.see("Exported")
        await viewer.press("e", "enter")
        await viewer.see("exists already")
    assert crenel("audit", "verify", bundle).returncode == 0


async def test_a_name_that_ends_in_har_exports_the_requests(tmp_path):
    sample_run()
    async with dashboard(size=(80, 24)) as viewer:
        await viewer.press("1")
        await viewer.click("e export")
        await viewer.see(".json or .har")
        await viewer.enter("ctrl+u", str(tmp_path / "out.har"))
        await viewer.see("Exported")
    assert len(orjson.loads((tmp_path / "out.har").read_bytes())["log"]["entries"]) == 4


async def test_a_long_value_in_the_details_wraps_between_words_under_its_start():
    recorder = start_run()
    recorder.exchange(exchange(request=message(headers={"X-Note": "word " * 12 + "last"})))
    recorder.close(0, "command")
    async with dashboard(size=(50, 30)) as viewer:
        await viewer.press("4", "enter")
        await viewer.see("last")
        x, y = viewer.place_of("word")
        assert viewer.lines[y + 1].index("word") == x and viewer.text.count("word") == 12


@pytest.fixture
def denial():
    recorder = start_run()
    block(recorder, "b\x1b.test")
    crash(recorder)


async def test_copy_uses_the_system_clipboard_first(denial, monkeypatch):
    """The clipboard is mocked: a test machine has none."""
    copied = []
    monkeypatch.setattr(pyperclip, "copy", copied.append)
    async with dashboard() as viewer:
        await viewer.click("allow with")
        await viewer.press("c")
        await viewer.see("Copied")
        assert (copied, viewer.app.clipboard) == ([r'net allow_http "b\x1b.test"'], "")


async def test_copy_without_a_clipboard_does_not_claim_success(denial, monkeypatch):
    monkeypatch.setattr(pyperclip, "copy", pyperclip.init_no_clipboard()[0])
    async with dashboard() as viewer:
        await viewer.click("allow with")
        await viewer.press("c")
        await viewer.see("may refuse", without=["Copied"])
        assert viewer.app.clipboard.startswith("net allow_http")


async def test_it_stays_live_when_files_cannot_be_watched(monkeypatch):
    """The failure is mocked: spending the real inotify quota would break other programs."""

    async def exhausted(*_, **__):
        raise OSError("OS file watch limit reached")
        yield

    monkeypatch.setattr("watchfiles.awatch", exhausted)
    async with dashboard() as viewer:
        recorder = start_run(name="late")
        await viewer.press("2")
        await viewer.see("late", "run.started")
        recorder.console("stdout", b"still here\n")
        recorder.flush()
        await viewer.see("still here")
    recorder.close(0, "command")


async def test_times_are_in_the_users_zone(time_machine, crenel):
    time_machine.move_to(datetime(2026, 3, 2, 17, 30, tzinfo=ZoneInfo("Asia/Kolkata")), tick=False)
    assert "[17:30:00.000]" in crenel("logs", "show", sample_run().run_id).stdout
    async with dashboard() as viewer:
        for keys_pressed in ("2", "4", "enter", "5", "3 v", "1 v"):
            await viewer.press(*keys_pressed.split())
            await viewer.see("17:30:00", without=["12:00:00"])
