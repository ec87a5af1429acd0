"""No part of a secret reaches the record from a screen, however the program draws it."""

import pytest

from support.screens import Session

KNOWN = "QZ7QZQ7ZQQ77ZZQ7" * 2 + "Q7Q7ZZZ7"
SHAPED = "ghp_" + "QZ7" * 12
HOLD = "\x1b[?2004h"


def recorded(output, secrets=(KNOWN,)):
    text = "\n".join(Session(secrets=secrets).show(output).end())
    assert not set(text) & set("QZ7") and "[REDACTED]" in text, text
    return text


@pytest.mark.parametrize("secret", [KNOWN, SHAPED])
def test_pieces_that_the_cursor_puts_together(secret):
    assert recorded(f"use \x1b[25G{secret[20:]}\x1b[5G{secret[:20]}\n") == "use [REDACTED]"
    assert recorded(HOLD + "".join(f"\x1b[3{at % 8}m{it}" for at, it in enumerate(secret)))
    assert recorded(f"{HOLD}{'.' * 50} {secret} wraps").endswith(". [REDACTED] wraps")


@pytest.mark.parametrize("secret", [KNOWN, SHAPED])
@pytest.mark.parametrize("row", ["{}", "    {}", "│ {:50} │", "  + {}"])
def test_a_secret_that_the_program_wraps(secret, row):
    for at in range(1, len(secret), 3):
        rows = (f"{'.' * 45} {secret[:at]}"[-48:], f"{secret[at:]} after")
        assert "after" in recorded(HOLD + "\n".join(map(row.format, rows)))


def test_a_known_secret_that_is_cut_off_by_an_edge():
    assert recorded(f"{HOLD}key {KNOWN[:25]}…") == "key [REDACTED]…"
    assert recorded(f"{HOLD}  {KNOWN[25:]} after") == "  [REDACTED] after"


@pytest.mark.parametrize("start", [HOLD, "\x1b[H"], ids=["on screen", "then plain"])
def test_a_private_key_that_is_longer_than_the_screen(start):
    body = ["QZ7" * 16] * 100
    lines = ["-----BEGIN PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----", ""]
    session = Session().show(start)
    for line in lines:
        session.show(f"{line}\n")
    assert session.end()[1:-1] == ["[REDACTED]"] * 100


def test_the_word_below_a_token_stays():
    assert recorded(f"{HOLD}{SHAPED}\nsecond line", ()) == "[REDACTED]\nsecond line"
