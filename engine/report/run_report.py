"""Gathers all that a report says of a run, in whatever state the run is."""

from collections import defaultdict
from typing import NamedTuple

from ..audit.report import ZoneAccount
from ..audit.verify import verify_run
from ..cost.calls import model_calls
from ..model.cost import Cost, call_cost, cost_text, model_of, total_cost
from ..record import conversation
from ..record.messages import stored_parts
from ..record.redaction.redactor import Redactor
from ..record.runs import Run, elapsed_ms
from ..record.schema import CONVERSATION
from ..record.text_formats import command_line
from ..transcript.transcript import Transcript
from ..util.clock import duration, timestamp
from ..util.errors import CrenelError
from ..util.text import counted
from .activity import RunActivity
from .changes import read_changes
from .redactor import ReportRedactor

_EXIT_REASONS: dict[str | None, str] = {"timeout": " (--timeout)", "blocks": " (--fail-on-block)"}


class AuditFinding(NamedTuple):
    verdict: str
    """An `AuditVerdict`, or `unverified` if the record could not be read."""
    conclusion: str
    facts: dict[str, str]
    zones: dict[str, ZoneAccount]
    """It is empty unless the record verifies."""


class Headline(NamedTuple):
    """One figure at the top of a report. All its words are Crenel's own."""

    section: str
    figure: str
    remark: str = ""
    alarms: bool = False


class ZoneRow(NamedTuple):
    name: str
    command: str
    place: str
    end: str
    facts: str
    failed: bool


class RunReport:
    """Holds text that is redacted, and that each writer must still escape."""

    def __init__(self, run: Run, *, diffs: bool = True) -> None:
        """Without `diffs`, the changed files are only counted and listed."""
        self.run, self.made_at = run, timestamp()
        self.audit = _audit(run)
        redactor = ReportRedactor(run)
        self.name = redactor.text(run.metadata["name"] or "")
        self.command = command_line(redactor.value(run.metadata["command"]))
        self.folder = redactor.text(run.metadata["cwd"])
        self.zones = [_zone_row(*each, redactor) for each in self.audit.zones.items()]
        self.transcript = _transcript(run, redactor)
        self.activity = RunActivity(run, redactor)
        self.changes = read_changes(run, self.activity.steps, redactor, diffs=diffs)
        self.costs = _costs(run, redactor)
        self.cost = total_cost(self.costs.values())

    @property
    def outcome(self) -> str:
        """Says how the run stands, as in `exited 0 after 4m12s`."""
        run, elapsed = self.run, elapsed_ms(self.run)
        if run.problem:
            return "its metadata is damaged"
        state = f"exited {run.metadata['exit_code']}" if run.state == "exited" else run.state
        state += _EXIT_REASONS.get(run.metadata["exit_source"], "")
        return "still running" if elapsed is None else f"{state} after {duration(elapsed)}"

    @property
    def conclusion_title(self) -> str:
        return "Conclusion" if self.transcript.is_concluded else "Last words, before a conclusion"

    @property
    def why_no_conversation(self) -> str:
        if self.transcript.entries:
            return "The run made only background calls"
        return conversation.why_none(self.run)

    @property
    def headlines(self) -> list[Headline]:
        changes, hosts, secrets = self.changes, self.activity.hosts, self.activity.secrets
        files = "unknown" if changes.total is None else counted(changes.total, "file")
        lines = "+{:,} -{:,} lines".format(*changes.counts) if changes.total else ""
        blocked, decisions = sum(bool(use.blocked) for use in hosts), self.activity.decisions
        denied = sum(count for row, count in decisions.items() if row.outcome == "denied")
        stopped = len({row.secret for row in secrets if row.was_kept_in})
        sent = len({row.secret for row in secrets if not row.was_kept_in})
        calls = counted(self.cost["calls"], "model call")
        return [
            Headline("Changes", files, lines),
            Headline("Hosts", counted(len(hosts), "host"), f"{blocked:,} blocked", blocked > 0),
            Headline("Decisions", f"{decisions.total():,} made", f"{denied:,} denied", denied > 0),
            Headline("Secrets", f"{stopped:,} stopped", f"{sent:,} sent", sent > 0),
            Headline("Cost", cost_text(self.cost) or "none", calls),
        ]


def _audit(run: Run) -> AuditFinding:
    try:
        report = verify_run(run.folder)
    except (CrenelError, OSError) as error:
        return AuditFinding("unverified", str(error), {}, {})
    facts = {"Signer": report.signer or "unknown"}
    if not report.problem:
        signatures = counted(report.attestations, "signature")
        facts["Chain"] = f"{counted(report.entries, 'entry')} and {signatures}"
        facts["Last signed"] = f"entry {report.signed_seq:,} at {report.signed_at}"
    if report.seal and not report.problem:
        facts["Seal"] = report.seal.split()[-1]
    if report.uncovered_bytes:
        facts["Not in the chain"] = counted(report.uncovered_bytes, "byte")
    if failure := run.metadata.get("record_failure"):
        facts["The record stops early"] = str(failure)
    return AuditFinding(
        report.verdict, report.conclusion, facts, {} if report.problem else report.zones
    )


def _zone_row(name: str, zone: ZoneAccount, redactor: Redactor) -> ZoneRow:
    texts = name, zone.command, zone.place, zone.end, ", ".join(zone.facts())
    return ZoneRow._make([*map(redactor.text, texts), zone.failed])


def _transcript(run: Run, redactor: Redactor) -> Transcript:
    """Redacts the messages again, since a secret may have become known after it was said."""
    messages = conversation.messages(run) if (run.folder / CONVERSATION).is_file() else ()
    transcript = Transcript(folder=run.metadata["cwd"])
    for message in messages:
        transcript.add({**message, "parts": stored_parts(message["parts"], redactor)})
    return transcript


def _costs(run: Run, redactor: Redactor) -> dict[str, Cost]:
    models: defaultdict[str, list[Cost]] = defaultdict(list)
    for call in model_calls(run):
        models[redactor.text(model_of(call["attributes"]))].append(call_cost(call["attributes"]))
    return {model: total_cost(costs) for model, costs in models.items()}
