import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crenel.engine.screen.seen_lines import PATIENCE, SETTLED
from support.screens import Session

ALTERNATE, MAIN = "\x1b[?1049h", "\x1b[?1049l"
HOLD, RELEASE = "\x1b[?2004h", "\x1b[?2004l"
NAMES = [f"{first}{second} is a line of the text" for first in "abcdefgh" for second in "abcdefgh"]


def test_colours_and_simple_progress_bars_are_stored_as_printed():
    printed = [
        "\x1b[32mok\x1b[0m\ttab",
        "10%\r\x1b[K90%",
        "\x1b[?25l⠙\x1b[1G\x1b[0Kadded 1 package",
    ]
    session = Session().show("\n".join(printed) + "\n")
    assert session.lines == printed and not any("screen" in entry for entry in session.entries)


def test_words_that_the_cursor_spaces_are_whole_wherever_the_output_is_cut():
    data = "plain\r\nnaïve\x1b[7Gwords\x1b[2Capart 日本語\r\n".encode()
    for at in range(len(data)):
        session = Session()
        session.feed(data[:at])
        session.feed(data[at:])
        assert session.end() == ["plain", "naïve words  apart 日本語"]
        assert [entry.get("screen") for entry in session.entries] == [None, True]


def test_a_spinner_is_left_out_and_a_still_line_is_recorded_while_the_program_runs():
    session = Session().show(f"{HOLD}answer\n\n")
    for frame in range(40):
        session.show(f"\x1b[A\x1b[2K{'✶✻✽·'[frame % 4]} Thinking… ({frame // 10}s)\n")
    assert session.lines == ["answer"]
    assert session.show("\x1b[A\x1b[2Kdone\n").end() == ["answer", "done"]


def test_bars_on_several_lines_leave_their_first_and_last_state():
    session = Session().show("a: waiting\nb: waiting\n")
    for done in range(100):
        session.show(f"\x1b[2A\x1b[2Ka: {done}%\n\x1b[2Kb: {done // 2}%\n")
    session.show("\x1b[2A\x1b[2Ka: complete\n\x1b[2Kb: complete\n")
    assert session.end() == ["a: waiting", "b: waiting", "a: complete", "b: complete"]


def test_a_finished_bar_comes_before_what_follows_it():
    session = Session().show("a: 0%\n").show("\x1b[A\x1b[2Ka: 100%\n").show("done\n", 3)
    assert session.lines == ["a: 0%", "a: 100%", "done"]


def test_a_counter_is_recorded_when_it_rests_and_at_the_end():
    session = Session().show(ALTERNATE)
    for count in range(5):
        session.page(["monitor", f"load {count}", "quit", ""], SETTLED + 1)
    assert session.lines == ["monitor", "load 0", "quit"]
    assert session.wait_until(session.now + PATIENCE).lines[3:] == ["load 4"]
    assert session.page(["monitor", "load 5", "quit", ""]).end()[4:] == ["load 5"]


def test_a_status_line_below_the_prompt_does_not_interrupt_the_text():
    session = Session().show(ALTERNATE)
    for count, hint in enumerate(["? for help", "esc to stop", "enter to send"], 1):
        session.page([*NAMES[:count], ">", f"manual mode on, {hint}"], 0).show("\x1b[A\x1b[2G", 5)
    assert session.lines == [NAMES[0], "manual mode on, ? for help", *NAMES[1:3]]


def test_output_that_comes_again_after_a_dialog_is_recorded_again():
    once, dialog = ["$ make test", "1 failed"], ["Run it again?", "1. Yes", "2. No"]
    session = Session().show(ALTERNATE).page([*once, *dialog, ""], 3).page([*once, *once, ""], 3)
    assert session.end() == [*once, *dialog, *once]


def test_a_line_that_is_being_typed_waits():
    session = Session().show(f"{HOLD}$ ", 5).show("echo helo", 5).show("\b\x1b[Klo", 5)
    assert session.show(f"\n{RELEASE}hello\n").lines == ["$ echo hello", "hello"]


@pytest.mark.parametrize("mode", [HOLD, "\x1b[C\r"], ids=["held", "handed back"])
def test_repeated_and_long_lines_of_a_flood_are_all_kept(mode):
    printed = (["ok"] * 50 + ["x" * 200, "}", "}"]) * 40
    data = (mode + "\r\n".join(printed) + "\r\n").encode()
    session = Session()
    for at in range(0, len(data), 997):
        session.feed(data[at : at + 997])
        session.wait_until(session.now + 0.02)
    assert session.end() == printed
    assert ("screen" in session.entries[-1]) == (mode == HOLD)


def test_a_burst_longer_than_the_scrollback_is_kept():
    printed = [str(number) for number in range(30_000)]
    assert Session().show(HOLD + "\n".join(printed)).end() == printed


def test_an_endless_line_is_kept_in_pieces():
    text = "".join(f"{number}é," for number in range(30_000))
    lines = Session().show(HOLD + text).end()
    assert "".join(lines) == text and len(lines) > 1


def test_a_pager_gives_each_line_once_however_one_scrolls():
    session = Session().show(f"before\n{ALTERNATE}")
    for top in (0, 1, 2, 14, 26, 25, 24, 12, 0, 38):
        session.page(NAMES[top : top + 12], 1)
    session.show(f"{MAIN}after\n")
    assert session.end() == ["before", *NAMES[:50], "after"]
    assert "screen" not in session.entries[-1]


def test_a_line_on_two_pages_is_on_both():
    first, second = [*NAMES[:5], "}", *NAMES[5:11]], [*NAMES[11:20], "}", *NAMES[20:22]]
    lines = Session().show(ALTERNATE).page(first, 3).show("\x1b[2J").page(second, 3).end()
    assert lines == first + second


def test_text_that_is_wrapped_anew_after_a_resize_is_not_repeated():
    session = Session().show(HOLD + "\n".join(NAMES[:20]) + "\n", 3)
    session.resize(12, 20)
    halves = [half for line in NAMES[:20] for half in (line[:12], line[13:])]
    session.show("\x1b[2J\x1b[3J\x1b[H" + "\n".join(halves) + "\n", 3).show("new\n")
    assert session.end() == [*NAMES[:20], "new"]


def test_what_scrolled_off_before_a_clearing_is_kept():
    session = Session().show(HOLD + "\n".join(NAMES) + "\n" * 12 + "\x1b[H\x1b[2J\x1b[3J")
    assert session.end() == NAMES


# Those of `clear` in xterm and in tmux, of Jest, of tsc and of Vite.
CLEARS = ["\x1b[H\x1b[2J\x1b[3J", "\x1b[H\x1b[J\x1b[3J", "\x1b[2J\x1b[3J\x1b[H", "\x1bc"]
CLEARS += ["\x1b[1;1H\x1b[0J"]


@pytest.mark.parametrize("seconds", [0, 0.3, 5])
@pytest.mark.parametrize("clear", CLEARS)
def test_every_round_of_a_watcher_is_kept(clear, seconds):
    failed, passed = ["FAIL a.test.js", "1 failed, 4 passed"], ["0 failed, 5 passed"]
    session = Session().show("\x1b[?25l")
    for page in (failed, passed, failed, failed):
        session.show(clear + "\n".join(page) + "\n", seconds)
    assert session.end() == [*failed, *passed, *failed, *failed]


@pytest.mark.parametrize("mode", [HOLD, ALTERNATE])
def test_an_error_that_is_cleared_at_once_is_kept_and_a_repainted_spinner_is_not(mode):
    session = Session().show(f"{mode}error: no config\n", 0)
    for word in ("Thinking", "Pondering", "Musing", "done"):
        session.show(f"{CLEARS[0]}one\ntwo\n{word}\n")
    assert session.end() == ["error: no config", "one", "two", "done"]


PIECES = [ALTERNATE, MAIN, HOLD, RELEASE, "\n", "\n" * 9, "word ", "日本", "x" * 70, "\x1b", "["]
PIECES += [f"\x1b[{each}" for each in ("H", "2J", "3J", "A", "3;6r", "9999S", "L", "999b", "44m")]
PIECES += ["\x1bc", "\x1bM", "\x1b]0;", "\x07", "\x1b[?2026h", "\x1b[?3h", "\x1b[?40h", "\u0301"]
SIZES = st.tuples(*[st.sampled_from([0, 1, 2, 30, 65535])] * 2)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join) | SIZES))
def test_any_output_at_any_size_gives_text_without_controls(steps):
    session = Session()
    for step in steps:
        session.show(step, 1) if isinstance(step, str) else session.resize(*step)
    session.end()
    assert not any("\x1b" in entry["line"] for entry in session.entries if "screen" in entry)
