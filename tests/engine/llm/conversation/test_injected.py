"""What an agent adds to a turn is told from what the person typed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crenel.engine.llm.conversation.injected import split_injected
from crenel.engine.llm.messages import Context, Text

NOTE = "<system-reminder>\nBe <b>nice</b>.\n</system-reminder>"
RULES = "# AGENTS.md instructions for /w\n\n<INSTRUCTIONS>\nBe nice.\n</INSTRUCTIONS>"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (
            f"{NOTE}{NOTE}\n\nfix it\n{NOTE}\n",
            [Context(NOTE)] * 2 + [Text("fix it"), Context(NOTE)],
        ),
        (RULES, [Context(RULES)]),
        ("<user_query>\nfix it\n</user_query>", [Text("fix it")]),
    ],
)
def test_an_agents_elements_are_context(text, parts):
    assert split_injected(text) == parts


@pytest.mark.parametrize(
    "text",
    [
        "<div>\nbroken\n</div>",
        "why is <my-button>x</my-button> red?",
        "<my-button> is never closed",
        "look:\n```html\n<my-button>x</my-button>\n```",
    ],
)
def test_a_persons_markup_is_typed(text):
    assert split_injected(text) == [Text(text)]


@given(st.lists(st.sampled_from(["<a-b>", "</a-b>", "<c_d>", "</c_d>", "\n", "# h", "```", "x"])))
def test_nothing_is_lost(pieces):
    text = "".join(pieces)
    kept = "".join(part.text for part in split_injected(text))
    assert kept.replace("\n", "") == text.replace("\n", "")
