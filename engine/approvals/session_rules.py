"""Keeps what answers have left in force: rules, and allowances for one retry each.

The rules include the project's remembered ones, which any of its runs, or the user, may change.
"""

from dataclasses import dataclass, replace

from ..config.remembered_rules import RememberedRules
from ..config.settings import NetworkSettings
from ..policy.addresses import certain_refusal
from ..policy.policy import TrafficRule, Verdict
from ..policy.rules import ANSWERED, REMEMBERED, Request, parse_rule, rule_line, target_for
from ..policy.topic import Topic
from ..record.redaction.redactor import Redactor
from ..record.schema import DecisionTrace
from ..util.errors import CrenelError
from .decision_log import shown
from .validation import ValidAnswer

# Each answer rebuilds the policy, and an approver program can answer without end.
RULE_LIMIT = 1000
# Unused allowances; the oldest lapses first.
ALLOWANCE_LIMIT = 256


@dataclass(frozen=True, eq=False)
class SessionRule:
    """A rule that an answer added."""

    rule: TrafficRule
    text: str
    """The rule as it may be shown and recorded."""
    always: bool = False
    """Whether it is among the project's remembered rules, and so ends when it is forgotten."""
    stored: bool = False
    """Whether this answer wrote it to the project's remembered rules."""


class SessionRules:
    def __init__(self, settings: NetworkSettings, redactor: Redactor) -> None:
        self.policy = given = settings.policy
        rules = given.traffic_rules
        fixed = (rule for rule in rules if rule.origin != REMEMBERED)
        self._base = given.with_only(fixed)
        self._remembered = RememberedRules(settings.project, settings.zone)
        self._followed = {rule.text: rule for rule in rules if rule.origin == REMEMBERED}
        """The remembered rules that are in force, as of `_version`."""
        self._version: object = None
        self._added_hosts = settings.add_hosts
        self._redactor = redactor
        self._added: list[SessionRule] = []
        self._redacted: dict[str, str] = {}
        self._allowances: list[tuple[Request, ValidAnswer]] = []

    def follow_remembered(self) -> tuple[list[str], list[str]]:
        """Takes up any edit of the remembered rules. Returns the lines added and those removed."""
        if (version := self._remembered.version()) == self._version:
            return [], []
        before, now = self._followed, {rule.text: rule for rule in self._remembered.rules()}
        self._followed, self._version = now, version
        if before.keys() != now.keys():
            self._set([each for each in self._added if not each.always or each.rule.text in now])
        return sorted(now.keys() - before), sorted(before.keys() - now)

    def add_rules(self, request: Request, answer: ValidAnswer) -> list[SessionRule]:
        """Adds an answer's rule, or those that its topic calls for. Raises, changing
        nothing, unless they decide `request` as `answer` says."""
        if len(self._added) >= RULE_LIMIT:
            raise CrenelError(f"answers have added {RULE_LIMIT} rules to this run. Answer once")
        if request.topic:
            added = self._build_topic_rules(request, request.topic, answer)
        else:
            added = [self._build_rule(request, answer)]
        verdict = self.policy.with_rules(each.rule for each in added).decide(request)
        if answer.allow and verdict.action == "deny" and not verdict.rule:
            raise CrenelError(f"no answer opens {request.destination}: {verdict.reason}")
        if answer.allow and verdict.action == "deny":
            trace = self.trace(verdict)
            raise CrenelError(
                f"{request.destination} is {trace.get('reason')} ({trace.get('origin')}), "
                "and a deny rule wins. Undo that answer, or remove the rule"
            )
        if verdict.action == "ask" and verdict.rule and not request.ask:
            raise CrenelError(
                f"{verdict.rule.text} ({verdict.rule.origin}) asks about each request, and wins "
                "over an allow rule. Answer its question, or remove the rule"
            )
        if verdict.action != ("allow" if answer.allow else "deny"):
            raise CrenelError("no rule can name this request. Answer for the host, or once")
        if answer.scope == "always":
            added = self._store(added)
            self._followed = {each.rule.text: each.rule for each in added} | self._followed
        self._set([*self._added, *added])
        return added

    def remove_rule(self, added: SessionRule) -> None:
        if added.stored:
            try:
                self._remembered.forget(added.rule.text)
            except OSError as error:
                raise CrenelError(f"the remembered rule cannot be removed: {error}") from None
            self._followed.pop(added.rule.text, None)
        self._set([each for each in self._added if each is not added])

    def trace(self, verdict: Verdict) -> DecisionTrace:
        if verdict.rule is None:
            return DecisionTrace(reason=verdict.reason)
        text = verdict.rule.text
        redacted = self._redacted.get(text, text)
        reason = verdict.reason.replace(text, redacted)
        return DecisionTrace(reason=reason, rule=redacted, origin=verdict.rule.origin)

    def allow_line(self, request: Request) -> str | None:
        """Returns the rule that would let `request` through, if there is one."""
        if request.topic:
            lines = "\n".join(request.topic.allow_lines(self.policy, request))
            return lines if lines and self._redactor.text(request.host) == request.host else None
        guarded = request.host not in self._added_hosts and certain_refusal(self.policy, request)
        if guarded or self.policy.decide(request).action in ("deny", "ask"):
            return None
        return rule_line(replace(request, ask=None))

    def add_allowance(self, request: Request, answer: ValidAnswer) -> None:
        self._allowances.append((request, answer))
        del self._allowances[:-ALLOWANCE_LIMIT]

    def use_allowance(self, request: Request) -> ValidAnswer | None:
        for index, (allowed, _) in enumerate(self._allowances):
            if allowed == request:
                return self._allowances.pop(index)[1]
        return None

    def remove_allowances(self, answer: ValidAnswer) -> int:
        """Removes this answer's unused allowances, and returns how many there were."""
        before = len(self._allowances)
        self._allowances = [each for each in self._allowances if each[1] is not answer]
        return before - len(self._allowances)

    def _build_topic_rules(
        self, request: Request, topic: Topic, answer: ValidAnswer
    ) -> list[SessionRule]:
        if answer.applies_to == "path":
            raise CrenelError(f"a {topic.KIND} rule has no path. Answer for the host, or once")
        action = "mask" if answer.mask else "allow" if answer.allow else "deny"
        target, built = target_for(request, answer.applies_to), list[SessionRule]()
        for rule in topic.rules(self.policy, request, action, target):
            text = rule.text.replace(request.host, self._redactor.text(request.host))
            built.append(SessionRule(rule._replace(origin=f"{ANSWERED} {answer.by}"), text))
        return built

    def _build_rule(self, request: Request, answer: ValidAnswer) -> SessionRule:
        line = rule_line(request, allow=answer.allow, applies_to=answer.applies_to)
        rule = parse_rule(line, f"{ANSWERED} {answer.by}")
        if request.ask and answer.allow:
            if answer.scope == "always":
                raise CrenelError(
                    f"{request.ask.text} ({request.ask.origin}) asks in every run. "
                    "Answer once or for this run, or remove the rule"
                )
            asks = tuple(each for each in self.policy.covering(request) if each.action == "ask")
            if request.kind == "tcp" and any(each.reads_requests for each in asks):
                raise CrenelError(
                    "that would pass the host's requests unread, past an ask rule. Answer once"
                )
            rule = rule._replace(lifts=asks)
        redact = self._redactor.text
        # A rule quotes and escapes its path, after which the redactor may not know a secret.
        if answer.applies_to == "path" and redact(request.path) != request.path:
            visible = shown(request, self._redactor)
            host_line = redact(rule_line(replace(request, ask=None), allow=answer.allow))
            return SessionRule(rule, f'{host_line} {visible.method} "{visible.path}"')
        return SessionRule(rule, rule.text.replace(request.host, redact(request.host)))

    def _store(self, added: list[SessionRule]) -> list[SessionRule]:
        if any(each.text != each.rule.text for each in added):
            raise CrenelError(
                "that rule would hold a secret, so it is not remembered. "
                "Answer for this run, or for the whole host"
            )
        try:
            known = {rule.text for rule in self._remembered.rules()}
            if new := [each.text for each in added if each.text not in known]:
                self._remembered.add(*new)
        except OSError as error:
            raise CrenelError(f"the answer cannot be remembered: {error}") from None
        return [replace(each, always=True, stored=each.text in new) for each in added]

    def _set(self, added: list[SessionRule]) -> None:
        self.policy = self._base.with_rules(
            [*(each.rule for each in added), *self._followed.values()]
        )
        self._added = added
        self._redacted = {each.rule.text: each.text for each in added}
