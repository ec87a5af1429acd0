"""Writes a run's report as short Markdown, for a pull request.

Text from a run stands only in code spans and fenced blocks, where it makes no link, image,
mention or HTML. None stands in a table, whose cells a `|` would end.
"""

import re
from collections.abc import Iterator, Sequence
from textwrap import wrap

from ..model.cost import cost_sentence
from ..transcript.wording import safe_lines
from ..util.text import clip, escape_controls
from .run_report import RunReport

# Bytes of the task and of the conclusion, items in a list, and bytes of one text in an item.
# Together they keep the whole under the 65,536 characters that GitHub takes.
TEXT_BYTES, ITEMS, ITEM_BYTES = 4000, 20, 150
WIDTH = 100

_TICKS = re.compile("`+")
# A longer row of backticks is cut to this many: not every renderer takes a fence of any length.
_MOST_TICKS = 8


def markdown_of(report: RunReport) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: RunReport) -> Iterator[str]:
    audit, transcript, activity = report.audit, report.transcript, report.activity
    yield f"## Crenel run {_code(report.name or report.run.short_id)}: {report.outcome}"
    figures = [(each.section, ", ".join(filter(None, each[1:3]))) for each in report.headlines]
    names, values = zip(*figures, ("Audit", f"**{audit.verdict.upper()}**"), strict=True)
    yield "\n".join(f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), values))
    yield from ("### Task", _fenced(transcript.task or report.command))
    if transcript.conclusion:
        yield from (f"### {report.conclusion_title}", _fenced(transcript.conclusion))
    yield from _section("Changes", _changes(report), report.changes.total)
    if report.changes.notes:
        yield _fenced("\n".join(map(escape_controls, report.changes.notes)))
    zones = [
        _code(zone.name)
        + f" in {_code(zone.place)}" * bool(zone.place)
        + (f": **{zone.end}**" if zone.failed else f": {zone.end}")
        + f", {_code(zone.facts)}"
        for zone in report.zones
    ]
    yield from _section("Zones", zones)
    hosts = [
        f"{_code(use.name)}: {use.passed:,} passed"
        + f", **{use.blocked:,} blocked**" * bool(use.blocked)
        for use in activity.hosts
    ]
    yield from _section("Hosts", hosts)
    decisions = [
        f"{row.outcome}: {_code(row.what)}" + f" ({count:,} times)" * (count > 1)
        for row, count in activity.decisions.items()
    ]
    yield from _section("Decisions", decisions)
    secrets = [
        f"{r.outcome}: {_code(r.secret)}, bound for {_code(r.host)}" for r in activity.secrets
    ]
    yield from _section("Secrets", secrets)
    yield "### Record"
    facts = [cost_sentence(report.cost)] if report.cost["calls"] else []
    facts += [f"{audit.verdict.upper()}: {_code(audit.conclusion)}", f"Run: {_code(report.run.id)}"]
    facts += [f"{name}: {_code(value)}" for name, value in audit.facts.items()]
    yield _list(facts)


def _changes(report: RunReport) -> list[str]:
    return [
        f"{file.verb} {_code(file.path)}"
        + " +{:,} -{:,}".format(*file.counts) * any(file.counts)
        + "".join(f", {remark}" for remark in file.remarks)
        + ", **which your tools may run**" * file.may_auto_run
        for file in report.changes.files
    ]


def _section(title: str, items: Sequence[str], total: int | None = None) -> Iterator[str]:
    if items:
        more = (total or len(items)) - ITEMS
        yield f"### {title}"
        yield _list([*items[:ITEMS], *[f"and {more:,} more"] * (more > 0)])


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _code(text: str) -> str:
    shown = _within(escape_controls(clip(text, ITEM_BYTES)), ITEM_BYTES).strip() or "(empty)"
    ticks = _ticks_around(shown)
    return f"{ticks} {shown} {ticks}" if "`" in shown else f"`{shown}`"


def _fenced(text: str) -> str:
    """Returns a block of text, wrapped since GitHub would scroll a long line."""
    lines = safe_lines(clip(text, TEXT_BYTES))
    wrapped = (
        piece for line in lines for piece in wrap(line, WIDTH, break_on_hyphens=False) or [""]
    )
    shown = _within("\n".join(wrapped), TEXT_BYTES)
    fence = _ticks_around(shown).ljust(3, "`")
    return f"{fence}text\n{shown}\n{fence}"


def _within(text: str, limit: int) -> str:
    data = _TICKS.sub(lambda ticks: clip(ticks[0], _MOST_TICKS), text).encode()
    return data[:limit].decode(errors="ignore") + "…" * (len(data) > limit)


def _ticks_around(text: str) -> str:
    return "`" * (1 + max(map(len, _TICKS.findall(text)), default=0))
