import pytest

from crenel.engine.record.events import CommandLaunched
from crenel.engine.record.schema import LOGS
from support.dashboards import dashboard
from support.records import block, crash, exchange, sample_run, start_run


def run_printing(output, **options):
    recorder = start_run(**options)
    recorder.console("stdout", output)
    recorder.close(0, "command")
    return recorder


def numbered(count):
    return b"".join(b"line %d.\n" % number for number in range(count))


async def test_the_timeline_holds_output_events_and_requests_and_v_parts_them():
    sample_run()
    async with dashboard() as viewer:
        await viewer.see("Connected to database", "BLOCK  b.test:443", "GET a.test/user 200")
        hint = viewer.place_of('allow with: net allow_http "b.test"')
        assert hint[1] == viewer.place_of("BLOCK  b.test")[1] + 1
        await viewer.press("v")
        await viewer.see("Connected to database", "console", without=["BLOCK", "a.test"])
        await viewer.press("v")
        await viewer.see("BLOCK", "activity", without=["Connected"])


async def test_it_follows_a_live_run_until_paused():
    recorder = start_run()
    async with dashboard() as viewer:
        await viewer.see("following")
        recorder.console("stdout", numbered(100))
        recorder.flush()
        await viewer.on_cursor("line 99.")
        await viewer.press("k")
        recorder.console("stdout", b"news\n" * 50)
        recorder.flush()
        await viewer.see("100 of 151", "paused", without=["news"])
        await viewer.press("f")
        await viewer.on_cursor("news")
        recorder.close(7, "command")
        await viewer.see("exit 7", "run exited 7", without=["following"])


@pytest.mark.parametrize(
    ("text", "shown", "hidden"),
    [
        ("DATABASE", "Connected to", "Starting"),
        ("stream:stderr", "cache is cold", "Starting"),
        ("level:warn", "BLOCK", "ASK"),
        ("category:run", "run.exited", "BLOCK"),
        ("a.test !admin", "a.test/user", "a.test/admin"),
    ],
)
async def test_filters(text, shown, hidden):
    sample_run()
    async with dashboard() as viewer:
        await viewer.enter("/", text)
        await viewer.see(shown, f"filter: {text}", without=[hidden])
        await viewer.press("escape")
        await viewer.see(shown, hidden)


async def test_escape_in_the_prompt_restores_the_filter_as_it_was():
    sample_run()
    async with dashboard() as viewer:
        await viewer.press("/", "q", "z")
        await viewer.see("Nothing matches the filter")
        await viewer.press("escape")
        await viewer.see("Connected to database", "? help")


async def test_search_goes_on_and_back_and_round_the_end():
    run_printing(numbered(5000))
    async with dashboard() as viewer:
        await viewer.enter("s", "777.")
        await viewer.on_cursor("line 777.")
        assert "line 778." in viewer.text
        await viewer.press("n")
        await viewer.on_cursor("line 1777.")
        await viewer.press("N")
        await viewer.on_cursor("line 777.")
        await viewer.press("N")
        await viewer.on_cursor("line 4777.")
        await viewer.enter("s", "absent")
        await viewer.see("Nothing matches absent")


async def test_moving_by_key_wheel_and_scroll_bar():
    run_printing(numbered(1000))
    async with dashboard(size=(80, 24)) as viewer:
        await viewer.press("v", "g")
        await viewer.on_cursor("line 0.")
        await viewer.press("j", "j", "pagedown")
        await viewer.on_cursor("line 21.")
        await viewer.click("line 30.")
        await viewer.on_cursor("line 30.")
        await viewer.scroll_down("line 30.")
        await viewer.on_cursor("line 33.")
        await viewer.pilot.click(offset=(78, 21))
        await viewer.on_cursor("line 999.")


async def test_a_long_line_wraps_or_scrolls_sideways():
    run_printing(b"start " + b"x" * 70 + b" finish\n")
    async with dashboard(size=(80, 24)) as viewer:
        await viewer.see("x…", without=["finish"])
        await viewer.press("l")
        await viewer.see("finish", without=["start x"])
        await viewer.press("W")
        await viewer.see("start x", "finish")


async def test_a_printed_json_line_shows_its_level_and_event_and_expands():
    run_printing(b'{"level":"error","event":"db.lost","retry":{"in":5}}\n{"level":"info"}\n')
    async with dashboard() as viewer:
        await viewer.enter("/", "level:error")
        await viewer.on_cursor("ERROR db.lost")
        await viewer.press("enter")
        await viewer.see('"event": "db.lost"', '"in": 5')


async def test_colour_stays_a_bar_shows_its_last_state_and_other_controls_are_inert():
    output = b"\x1b[31mred\x1b[0m calm\n10%\r55%\r100% done\n\x1b[2J\x1b[Hcleared\n"
    run_printing(output + b"\x1b]52;c;aGk=\x07copied\nbad \xff byte\nbell\x07\nno newline")
    async with dashboard() as viewer:
        await viewer.see("100% done", "│ cleared", "│ copied", "bad � byte", r"bell\x07")
        await viewer.see("no newline", without=["55%", "aGk=", "\x1b", "\x07"])
        red, green, _ = viewer.style_of("red calm").color.get_truecolor()
        assert red > 2 * green
        assert viewer.style_of("calm").color == viewer.style_of("no newline").color


@pytest.mark.parametrize("mode", [1049, 1004], ids=["alternate screen", "focus reports"])
async def test_a_full_screen_program_is_shown_by_its_activity(mode):
    recorder = start_run()
    async with dashboard() as viewer:
        await viewer.see("timeline")
        recorder.console("stdout", b"\x1b[?%dh\x1b[Hrepaint\n" % mode)
        recorder.close(0, "command")
        await viewer.see("activity", "run.exited", without=["repaint"])


async def test_a_huge_line_a_damaged_line_and_a_torn_last_line():
    recorder = start_run()
    recorder.console("stdout", b"y" * 5_000_000 + b"\n")
    crash(recorder)
    start = b'{"timestamp":"2999-01-01T00:00:00.000Z","stream":"stdout","line":"'
    with (recorder.folder / LOGS).open("ab") as file:
        file.write(start + b"z" * 5_000_000 + b'"}\n{"line": 3]\n' + start + b"torn")
    async with dashboard() as viewer:
        await viewer.press("v")
        await viewer.see("yyyy", "zzzz", "a damaged line", "crashed", without=["torn"])
        await viewer.press("W", "enter")
        await viewer.see("a damaged line", without=["zzzz"])
        await viewer.press("h", "G")
        await viewer.see("more characters")


async def test_launched_commands_are_in_the_activity_and_on_a_filtered_timeline():
    recorder = start_run()
    recorder.event(CommandLaunched(msg="cc -c main.c"))
    recorder.close(0, "command")
    async with dashboard() as viewer:
        await viewer.see("run.exited", without=["main.c"])
        await viewer.enter("/", "category:exec")
        await viewer.see("$ cc -c main.c")
        await viewer.press("escape", "v", "v")
        await viewer.see("run.exited", "$ cc -c main.c")


async def test_a_blocked_request_is_one_row_and_no_name_can_hide_one():
    recorder = start_run()
    block(recorder, "exec.launch.test", "/track")
    recorder.exchange(exchange(path="/denied"))
    recorder.close(0, "command")
    async with dashboard() as viewer:
        await viewer.see("BLOCK  exec.launch.test:443", "a.test/denied 200")
        assert viewer.text.count("BLOCK") == 1


async def test_a_field_can_be_negated():
    sample_run()
    async with dashboard() as viewer:
        await viewer.enter("/", "!stream:stdout !category:net")
        await viewer.see("cache is cold", "run.exited", without=["Connected", "BLOCK"])
        await viewer.press("5")
        await viewer.enter("/", "!type:span !type:net")
        await viewer.see("record sealed", without=["container/", "a.test/user"])
