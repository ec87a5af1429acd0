"""The live screen, from the real emulator to what a client may be shown."""

from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.screen.reader import ScreenReader
from crenel.engine.supervisor.screen_preview import safe_screen
from crenel.engine.util.text import plain_line

SECRET = "a-made-up-value-that-is-longer-than-one-row"


def shown(output, rows=5, columns=30):
    reader = ScreenReader(rows, columns)
    reader.feed(output.encode(), 0)
    picture = reader.picture()
    return picture and safe_screen(picture, Redactor([SECRET]))


def test_rows_keep_their_places_and_colours_and_nothing_else():
    link = "\x1b]8;;https://a.test/\x1b\\link\x1b]8;;\x1b\\"
    screen = shown(
        f"\x1b[2J\x1b[2;3H\x1b[32m日本\x1b[m {link}\x1b]0;title\a\x1b[4;1H\x1b[8mpin\x1b[m!"
    )
    assert [*map(plain_line, screen["rows"])] == ["", "  日本 link", "", "   !", ""]
    assert "\x1b[38;5;2m日本" in screen["rows"][1] and "\x1b]" not in "".join(screen["rows"])
    assert (screen["columns"], screen["cursor"]) == (30, [4, 3])


def test_a_secret_is_redacted_across_colours_and_rows():
    screen = shown(f"\x1b[2J\x1b[?25lkey {SECRET[:9]}\x1b[31m{SECRET[9:]}")
    assert screen["rows"][:2] == ["key [REDACTED]", "[REDACTED]"] and screen["cursor"] is None


def test_plain_lines_and_half_a_frame_are_not_shown():
    assert shown("one\r\ntwo\r\n")["rows"] == []
    assert shown("\x1b[?2026h\x1b[2Jhalf") is None


def test_a_huge_screen_is_cut():
    screen = shown("\x1b[500;1Hlast", rows=500, columns=1000)
    assert (len(screen["rows"]), screen["columns"]) == (100, 400)
    assert plain_line(screen["rows"][-1]) == "last"
