"""A line that is recorded in pieces loses nothing, and gives away no more than a whole one."""

import orjson
import pytest

from crenel.engine.record.console import ConsoleStream
from crenel.engine.record.redaction.redactor import Redactor
from support.records import read, start_run

GRANTED = "QZ7Q ZQ7Z QQ77 ZZQ7"
FILL = "QZ7" * 14


def record(*parts):
    stream = ConsoleStream("stdout", Redactor([GRANTED]))
    stored = b"".join(stream.feed(part) + stream.interrupt() for part in parts) + stream.close()
    return [orjson.loads(line)["line"] for line in stored.splitlines()]


def splits(text):
    data = text.encode()
    yield from ((data[:at], data[at:]) for at in range(1, len(data)))
    yield tuple(bytes([byte]) for byte in data)


@pytest.mark.parametrize(
    "text",
    [
        GRANTED,
        f"ghp_{FILL}",
        f"sk-{FILL}",
        f"eyJ{FILL}.{FILL}.{FILL}",
        "password: QZ7",
        "password = 'QZ ZQ'",
        f"token: {FILL}",
        f"sent bearer {FILL}",
        f"https://me:{FILL}@a.test/",
        "<password>QZ7</password>",
        '{"refresh_token": "Q Z 7"}',
        "curl -u me:QZ7 a.test",
        f"-----BEGIN RSA PRIVATE KEY-----\r\n{FILL}\r\n{FILL}\r\nQZ7Q\r\n-----END RSA",
    ],
)
def test_no_part_of_a_secret_escapes(text):
    for parts in splits(f"before {text} after\n"):
        stored = "".join(record(*parts))
        assert not set(stored) & set("QZ7"), parts
        assert stored.startswith("before ") and stored.endswith(" after")


def test_no_character_colour_or_line_is_lost_or_added():
    for parts in splits("é€ \x1b[32mok\x1b[0m\r\n\r\nnext\n"):
        lines = record(*parts)
        assert "".join(lines) == "é€ \x1b[32mok\x1b[0mnext"
        assert lines.count("") == 1
        assert all(line.count("\x1b") == line.count("m") for line in lines)


def test_a_line_is_recorded_only_once_it_has_waited():
    recorder = start_run()
    recorder.console("stdout", b"done\nworking")
    assert recorder.record_unfinished(3600)
    assert len(read(recorder, "logs.jsonl")) == 1
    assert not recorder.record_unfinished(0)
    recorder.console("stdout", b" on\n")
    assert [entry["line"] for entry in read(recorder, "logs.jsonl")] == ["done", "working", " on"]
    assert recorder.counts["lines"] == 3
