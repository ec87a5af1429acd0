"""Sums up a run's requests and events for its report: hosts, decisions, secrets and warnings."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from ..model.zones import MAIN, zone_of
from ..record import events
from ..record.reader import read
from ..record.redaction.redactor import Redactor
from ..record.runs import Run
from ..record.schema import DAMAGE, EVENTS, NETWORK, Event, NetworkEntry
from ..record.text_formats import is_blocked, zone_tag
from ..record.unfinished import unfinished_requests

# What became of a secret, by its event, the gravest first.
_OUTCOMES = {
    events.SecretSent.NAME: "sent",
    events.SecretDenied.NAME: "stopped",
    events.SecretMasked.NAME: "masked",
    events.SecretReplaced.NAME: "replaced by a placeholder",
    events.SecretAuthenticated.NAME: "used as the credential",
}
_KEPT_IN = ("stopped", "masked", "replaced by a placeholder")
_DECISIONS = {
    events.Approved.NAME: "approved",
    events.ApprovalUndone.NAME: "undone",
    events.RulesChanged.NAME: "rules changed",
    events.Quarantined.NAME: "quarantined",
}
# Every kind of refusal has an event whose name ends in one of these.
_REFUSALS = ("denied", "refused")
# Different reasons that are given for one host.
_REASONS_SHOWN = 3


@dataclass
class HostUse:
    name: str
    passed: int = 0
    blocked: int = 0
    sent: int = 0
    received: int = 0
    reasons: dict[str, None] = field(default_factory=dict[str, None])


class DecisionRow(NamedTuple):
    outcome: str
    what: str
    why: str


class SecretRow(NamedTuple):
    outcome: str
    secret: str
    host: str
    place: str

    @property
    def was_kept_in(self) -> bool:
        return self.outcome in _KEPT_IN


class RunActivity:
    """Reads the record once. All its text is redacted, and none is escaped."""

    def __init__(self, run: Run, redactor: Redactor) -> None:
        self._redact = redactor.text
        self._hosts: dict[tuple[str, str], HostUse] = {}
        self._secrets: dict[SecretRow, None] = {}
        self.decisions = Counter[DecisionRow]()
        self.warnings = Counter[str]()
        self.steps: set[str] = set()
        """The digests of the steps that the record signs."""
        _each_line(run, NETWORK, self._add_request)
        _each_line(run, EVENTS, self._add_event)
        for request in unfinished_requests(run):
            with suppress(ValueError):
                url = urlsplit(request["url"])
                use = self._host(url.hostname or "", url.port or 443, request)
                use.passed += 1
                use.reasons["a request was under way when the record ended"] = None

    @property
    def hosts(self) -> list[HostUse]:
        """Lists the blocked hosts first, and then the busiest."""
        return sorted(self._hosts.values(), key=lambda use: (not use.blocked, -use.passed))

    @property
    def secrets(self) -> list[SecretRow]:
        return sorted(self._secrets, key=lambda row: [*_OUTCOMES.values()].index(row.outcome))

    def _host(self, host: str, port: int, line: Mapping[str, object]) -> HostUse:
        name = (
            host if port in (80, 443) else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        )
        if (key := (zone_of(line), name)) not in self._hosts:
            self._hosts[key] = HostUse(self._redact(_in_zone(line, name)))
        return self._hosts[key]

    def _add_request(self, entry: NetworkEntry) -> None:
        use, trace = self._host(str(entry["host"]), entry["port"], entry), entry["decision_trace"]
        if is_blocked(entry):
            use.blocked += 1
        else:
            use.passed += 1
            use.sent += entry["request_size"]
            use.received += entry["response_size"]
        if len(use.reasons) < _REASONS_SHOWN:
            grant = f", with the grant {trace['grant']}" if "grant" in trace else ""
            why = trace.get("reason") if is_blocked(entry) else trace.get("rule")
            use.reasons[self._redact(f"{why or trace.get('reason', '')}{grant}")] = None

    def _add_event(self, event: Event) -> None:
        name, data = event["event"], event["data"]
        if name == events.StepTaken.NAME:
            self.steps.add(data["digest"])
        elif outcome := _OUTCOMES.get(name):
            about = (
                f"{data['name']} from {data['source']}",
                _in_zone(event, data["host"]),
                data["place"],
            )
            self._secrets[SecretRow(outcome, *(self._redact(str(each)) for each in about))] = None
        elif outcome := "denied" if name.endswith(_REFUSALS) else _DECISIONS.get(name):
            what = self._redact(_in_zone(event, event["msg"]))
            self.decisions[DecisionRow(outcome, what, self._redact(_grounds(data, what)))] += 1
        elif event["level"] in ("warn", "error"):
            said = event["msg"] if event["category"] == "zone" else _in_zone(event, event["msg"])
            self.warnings[self._redact(said)] += 1


def _in_zone(line: Mapping[str, object], text: str) -> str:
    """Returns the text, after the line's zone unless that is `main`."""
    return text if zone_of(line) == MAIN else f"{zone_tag(line)}{text}"


def _grounds(data: dict[str, Any], said: str) -> str:
    """Returns who decided and why, as far as the event's message has not said so."""
    forms = {"reason": "{}", "rule": "{}", "by": "by {}", "scope": "scope: {}", "reference": "{}"}
    told = (form.format(data[name]) for name, form in forms.items() if data.get(name))
    return "; ".join(each for each in told if each not in said)


def _each_line(run: Run, name: str, add: Callable[[Any], None]) -> None:
    """Passes over a damaged line or a missing file, of which the audit's verdict tells."""
    for block in read(run, name) if (run.folder / name).is_file() else ():
        for line in block.split(b"\n")[:-1]:
            with suppress(*DAMAGE):
                add(orjson.loads(line))
