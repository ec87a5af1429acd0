"""Markdown keeps its source's lines, and yields nothing but styles."""

import pytest

from crenel.widgets.formatting.markdown import LINES_STYLED, styled_lines


def shown(source, width=40):
    styled = styled_lines(source)
    return [[t.plain.rstrip() for t in line.wrapped(width)] if line else None for line in styled]


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("# Title\n\n**two\nlines** `x`", [["Title"], None, ["two"], ["lines x"]]),
        ("1. one\n   - " + "ab " * 13, [["1. one"], ["   • " + "ab " * 11 + "ab", "     ab"]]),
        ("> a\n>\n> b", [["▎ a"], ["▎"], ["▎ b"]]),
        ("```py\n*x*\n```", [["╭ py"], ["│ *x*"], ["╰"]]),
        ("```\nnever closed", [["╭"], ["│ never closed"]]),
        ("|a|b|\n|-|-|\n|long|2|", [["a    │ b"], ["─────┼──"], ["long │ 2"]]),
        ("[a]: https://a.test", [["[a]: https://a.test"]]),
        ("<b>x</b> [b]y &#x202e;\x1b[m\rz", [[r"<b>x</b> [b]y \u202e\x1b[m\rz"]]),
    ],
)
def test_each_line_of_the_source_has_its_own_result(source, lines):
    assert shown(source) == lines


def test_a_link_shows_its_address_and_cannot_be_clicked():
    (line,) = styled_lines("[docs](https://a.test/x) [https://b.test](https://b.test)")
    assert line.text.plain == "docs (https://a.test/x) https://b.test"
    assert {span.style for span in line.text.spans} <= {"underline", "bright_black", ""}


def test_an_edit_in_a_reply_has_signs():
    edit = "```\n<<<<<<< SEARCH\n41\n=======\n42\n>>>>>>> REPLACE\n=======\n```"
    assert [shown(edit)[number] for number in (2, 4, 6)] == [["│ -41"], ["│ +42"], ["│ ======="]]


def test_what_is_past_the_limits_is_left_as_it_is_written():
    assert len(styled_lines("a\n" * 5000)) == LINES_STYLED
    assert styled_lines("**a** " * 1000)[0].text.plain.startswith("**a**")
    wide = "|a" * 500 + "\n" + "|-" * 500 + "\nb" * 100
    assert styled_lines(wide)[1].text.plain.startswith("|-|-")
