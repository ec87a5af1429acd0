"""Writes a run's report as one page of HTML, which runs no script and loads nothing.

The template escapes every value. Only an agent's Markdown becomes markup, and none that can link,
load or hold HTML. The page's Content-Security-Policy forbids all that a second time.
"""

from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from importlib.resources import files
from itertools import groupby
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from ..model.cost import cost_sentence, cost_text
from ..record.schema import ConversationMessage
from ..transcript.transcript import ToolUse, Transcript, TranscriptEntry
from ..transcript.wording import attachment_label, input_text, safe_lines, speaker
from ..util.disk_usage import size
from ..util.text import counted, plain_text
from ..workspace.diff.lines import DiffLine
from .run_report import RunReport

# Rows of a table.
ROWS_SHOWN = 500
# Characters of tools' inputs and results: in all, and the least and most for one.
_ALL_DETAILS, _LEAST_DETAIL, _MOST_DETAIL = 8_000_000, 500, 20_000
# A longer text, and all past the total, is shown as it was typed: Markdown is slow to parse.
_MARKDOWN_TEXT, _MARKDOWN_TOTAL = 30_000, 1_000_000
# What one line of an edit counts for, in characters.
_LINE_COST = 50
_RULES = ("backticks", "blockquote", "emphasis", "escape", "fence", "heading", "list", "newline")


class Turn(NamedTuple):
    """What one speaker said and did before another spoke."""

    speaker: str
    message: ConversationMessage
    starter: ToolUse | None
    entries: list[TranscriptEntry]


def html_of(report: RunReport) -> Iterator[str]:
    """Yields the page in pieces."""
    folder, transcript = files(__package__ or ""), report.transcript
    style = (folder / "page.css").read_text("utf-8")
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    tools = sum(entry.tool is not None for entry in transcript.entries)
    excerpts = _Excerpts(max(_LEAST_DETAIL, min(_MOST_DETAIL, _ALL_DETAILS // (2 * tools + 1))))
    helpers = (attachment_label, cost_sentence, cost_text, counted, input_text, size)
    return environment.from_string((folder / "page.html").read_text("utf-8")).generate(
        {helper.__name__: helper for helper in helpers},
        report=report,
        turns=_turns(transcript),
        tools=tools,
        excerpts=excerpts,
        markdown=_AgentMarkdown().render,
        rows_shown=ROWS_SHOWN,
        style=Markup(style),
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
    )


def _turns(transcript: Transcript) -> list[Turn]:
    def who(entry: TranscriptEntry) -> tuple[int, str]:
        return entry.message["thread"], speaker(entry.message, "user")

    shown = (entry for entry in transcript.entries if entry.audience != "internal")
    groups = ((name, [*entries]) for (_, name), entries in groupby(shown, who))
    return [
        Turn(name, entries[0].message, transcript.starter_of(entries[0].message), entries)
        for name, entries in groups
    ]


def _visible(value: object) -> object:
    """Spells out the controls in a text, such as those that would reverse what follows."""
    if not isinstance(value, str) or value.isprintable() or isinstance(value, Markup):
        return value
    return "\n".join(safe_lines(value))


class _Excerpts(NamedTuple):
    """Shortens a tool's input or result to its share of the page."""

    limit: int

    def text(self, text: str) -> str:
        """Keeps the start and the end, where a command says how it went."""
        if (more := len(text) - self.limit) > 0:
            half = self.limit // 2
            text = f"{text[:half]}\n[{counted(more, 'character')} left out]\n{text[-half:]}"
        return text

    def output(self, text: str) -> str:
        return plain_text(self.text(text))

    def lines(self, lines: list[DiffLine]) -> Iterator[DiffLine]:
        room = self.limit
        for done, line in enumerate(lines):
            if (room := room - max(_LINE_COST, len(line.data))) < 0:
                yield DiffLine("note", f"{counted(len(lines) - done, 'line')} left out".encode())
                return
            yield line


class _AgentMarkdown:
    def __init__(self) -> None:
        self._parser = MarkdownIt("zero", {"breaks": True}).enable([*_RULES, "table"])
        self._room = _MARKDOWN_TOTAL

    def render(self, text: str) -> Markup:
        text = "\n".join(safe_lines(text))
        if len(text) > min(_MARKDOWN_TEXT, self._room):
            return Markup('<p class="typed">{}</p>').format(text)
        self._room -= len(text)
        tokens = self._parser.parse(text)
        # Past this depth the parser drops text.
        if any(token.level >= self._parser.options["maxNesting"] - 1 for token in tokens):
            return Markup('<p class="typed">{}</p>').format(text)
        for token in tokens:
            token.attrs.pop("style", None)
            token.info = ""
            if token.type.startswith("heading"):  # No words of an agent may pass for a section.
                token.tag = "h5"
        return Markup(self._parser.renderer.render(tokens, self._parser.options, {}))
