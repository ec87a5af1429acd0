import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crenel.engine.record.console import ConsoleStream
from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.record.schema import LINE_LIMIT

SECRET = "granted-value-0123456789"


def record(data, size=65536):
    stream = ConsoleStream("stdout", Redactor([SECRET]))
    parts = [stream.feed(data[at : at + size]) for at in range(0, len(data), size)]
    stored = b"".join([*parts, stream.close()])
    return [orjson.loads(line)["line"] for line in stored.split(b"\n")[:-1]]


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_lines_are_whole_in_any_chunks(size):
    data = f'one\r\n\r\né€\r\r\n10%\r20%\n"a",\n\\n\n{SECRET}\n'.encode() + b"\xff\0\nlast"
    expected = ["one", "", "é€", "10%\r20%", '"a",', "\\n", "[REDACTED]", "\ufffd\0", "last"]
    assert record(data, size) == expected


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text('ab"\\,\x1b é\u2028[]')), st.integers(1, 20), st.sampled_from(["\n", "\r\n"])
)
def test_lines_come_back_unchanged(lines, size, end):
    assert record("".join(line + end for line in lines).encode(), size) == lines


def test_a_long_line_continues_and_loses_no_character():
    line = "€" * LINE_LIMIT
    *pieces, after = record(f"{line}\nnext\n".encode())
    assert ("".join(pieces), after) == (line, "next")
    assert max(len(piece.encode()) for piece in pieces) <= LINE_LIMIT


def test_a_line_of_exactly_the_limit_is_not_split():
    assert record(b"x" * LINE_LIMIT + b"\r\n") == ["x" * LINE_LIMIT]


@pytest.mark.parametrize("secret", [SECRET, "password=0123456789", "ghp_" + "0123456789" * 4])
@pytest.mark.parametrize("tail", [10, 100_000])
def test_no_secret_escapes_at_the_split(secret, tail):
    for before_cut in range(len(secret) + 1):
        pieces = record(f"{'.' * (LINE_LIMIT - before_cut)}{secret} {'.' * tail}\n".encode())
        left = "".join(pieces).replace("[REDACTED]", "")
        assert left.strip(". ") in ("", "password=")


def test_a_secret_longer_than_several_lines():
    pieces = record(b"password=" + b"7" * (3 * LINE_LIMIT + 5) + b" after\n")
    assert "".join(pieces).replace("[REDACTED]", "") == "password= after"


@pytest.mark.parametrize("size", [1, 70, 10_000])
@pytest.mark.parametrize("last", ["Qw==", "QwEr"])
def test_a_private_key_printed_line_by_line(size, last):
    begin, end = (f"-----{word} OPENSSH PRIVATE KEY-----" for word in ("BEGIN", "END"))
    lines = [begin, "b3Bl" * 16, "AAAA" * 16, last, end, "9fceb02d0ae598e95dc970b7"]
    expected = [begin, *["[REDACTED]"] * 3, *lines[4:]]
    assert record("\r\n".join(lines).encode(), size) == expected
