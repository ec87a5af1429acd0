import json

import pytest

from crenel.engine.util.clock import duration, epoch, parse_duration, timestamp
from crenel.engine.util.errors import CrenelError
from crenel.engine.util.text import (
    clip,
    console_line,
    escape_controls,
    escape_json_controls,
    plain_line,
)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("plain [b]é[/", "plain [b]é[/"),
        ("\x1b[1;31mred\x1b[0m", "\x1b[1;31mred\x1b[0m"),
        ("\x1b[1mé\x1b[m\x07", "\x1b[1mé\x1b[m\\x07"),
        ("\x1b\x1b[m[2J", "\\x1b\x1b[m[2J"),
        ("10%\r50%\r100%\r", "100%"),
        ("10%\x1b[2K\x1b[1G100%\r\x1b[K", "100%"),
        ("⠙\x1b[1G\x1b[0K⠹\x1b[1G\x1b[0K", ""),
        ("\x1b[2J\x1b[H\x1b[?1049htop", "top"),
        ("a\x1b]52;c;ZXZpbA==\x07b\x1b]8;;http://a.test\x1b\\c", "abc"),
        ("a\x1b]52;c;open", "a\\x1b]52;c;open"),
        ("\x1b[>4;2mkeys", "keys"),
        ("\x1b\x1b[2J[2J", "\\x1b[2J"),
        ("two\x1b[1Cwords", "two words"),
        ("a\x1b[1mb\tc", "a\x1b[1mb      c"),
        ("\x1bc\x07\x9b2J\u202e", "\\x1bc\\x07\\x9b2J\\u202e"),
    ],
)
def test_console_line(line, shown):
    assert console_line(line) == shown
    assert plain_line(line).isprintable()


def test_a_line_that_has_only_colour_is_not_taken_apart(monkeypatch):
    monkeypatch.delattr("crenel.engine.util.text._last_state")
    line = "\x1b[32mok\x1b[0m é \x1b[38;5;200m12 ms"
    assert (console_line(line), plain_line(line)) == (line, "ok é 12 ms")


def test_inert():
    assert escape_controls("a\nb\x1b[1m\udcff é") == "a\\nb\\x1b[1m\\udcff é"


def test_inert_json_keeps_the_meaning():
    assert escape_json_controls('"\x9b\u202eé"\n') == '"\\u009b\\u202eé"\n'
    assert json.loads(escape_json_controls('"\x7f"')) == "\x7f"


def test_clip():
    assert (clip("abcd", 4), clip("abcde", 4)) == ("abcd", "abc…")


def test_timestamps():
    assert timestamp(86400.5) == "1970-01-02T00:00:00.500Z"
    assert epoch("1970-01-02T00:00:00.500Z") == 86400.5


def test_durations():
    shown = [duration(ms) for ms in (89, 999.6, 1200, 12_000, 252_000, 7_500_000)]
    assert shown == ["89ms", "1.0s", "1.2s", "12s", "4m12s", "2h05m"]
    assert [parse_duration(text) for text in ("30s", "1h30m", "1.5d")] == [30, 5400, 129600]


@pytest.mark.parametrize("text", ["", "10", "-1s", "1y", "1s "])
def test_bad_durations(text):
    with pytest.raises(CrenelError, match="like 30s"):
        parse_duration(text)
