import pytest

from crenel.engine.approvals.previews import preview
from crenel.engine.record.exchange import Exchange, HttpMessage
from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.record.spans import OpenSpan
from support.gates import SECRET

FORM, PUSH = "application/x-www-form-urlencoded", "application/x-git-receive-pack-request"
PARTS = (
    b'--x\r\nContent-Disposition: form-data; name="note"\r\n\r\n{"a":1}\r\n'
    b"--x\r\nContent-Type: image/png\r\n\r\n\0\1\2\r\n--x--\r\n"
)
UPDATE = b"%b %b refs/heads/main\0 report-status" % (b"a" * 40, b"0" * 40)


def shown(body, content_type="", whole=True):
    exchange = Exchange(OpenSpan("network/request", "top"), "POST", "/", "a.test", 443, "HTTP/2")
    sent = HttpMessage([(b"Content-Type", content_type.encode())], body, len(body), whole=whole)
    return preview(exchange, sent, Redactor([SECRET]))


@pytest.mark.parametrize(
    ("content_type", "body", "lines"),
    [
        (FORM, b'{"a":[],"a":[1,"x,]', ["{", '  "a": [],', '  "a": [', "    1,", '    "x,]']),
        ("", b'{"a":1}\n{"b":2}', ["{", '  "a": 1', "}", "{", '  "b": 2', "}"]),
        (FORM, b"q=a+b%26c&n=1%0a2", ["q = a b&c", "n = 1\\n2"]),
        (FORM, b"A=1\nB=2\n", ["A=1", "B=2"]),
        ("text/plain", b"\x1b[2J[b]hi\r\nthere", ["\\x1b[2J[b]hi", "there"]),
        ("text/plain", b"\x89PNG\0\0", ["[binary, 6 bytes]"]),
        (
            'multipart/form-data; boundary="x"',
            PARTS,
            [
                *("Part 1", '  Content-Disposition: form-data; name="note"'),
                *("    {", '      "a": 1', "    }"),
                *("Part 2", "  Content-Type: image/png", "    [binary, 3 bytes]"),
            ],
        ),
        (
            PUSH,
            b"%04x%b0000" % (len(UPDATE) + 4, UPDATE),
            ["delete refs/heads/main, which is at aaaaaaaaaa", "[binary, 120 bytes]"],
        ),
    ],
)
def test_a_body_is_laid_out_by_its_kind(content_type, body, lines):
    assert shown(body, content_type)["body"] == lines


@pytest.mark.parametrize(
    ("body", "whole"),
    [
        (f"v={SECRET}", True),
        (f"v={SECRET[:-3]}", False),
        ("v=" + "x" * 8175 + SECRET, True),
        ("v=" + SECRET.replace("9", "%39"), True),
    ],
    ids=["plain", "still arriving", "at the cut", "oddly escaped"],
)
def test_no_part_of_a_secret_is_shown(body, whole):
    assert SECRET[:9] not in str(shown(body.encode(), FORM, whole))
