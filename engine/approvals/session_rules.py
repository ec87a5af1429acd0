"""What earlier answers left in force: rules, and passes for one retry each."""

from dataclasses import dataclass, replace

from ..config.remembered_rules import RememberedRules
from ..config.settings import Settings
from ..policy.addresses import certain_refusal
from ..policy.policy import Verdict
from ..policy.request import Request
from ..policy.rules import Rule, parse_rule, rule_line
from ..record.redact import Redactor
from ..record.schema import DecisionTrace
from ..util.errors import CrenelError
from .pending import shown
from .validation import ValidAnswer

# Each answer rebuilds the policy, and an approver program can answer without end.
RULE_LIMIT = 1000
# Unused passes; the oldest lapses first.
PASS_LIMIT = 256


@dataclass(frozen=True, eq=False)
class SessionRule:
    """A rule that an answer added."""

    rule: Rule
    text: str
    """The rule as it may be shown and recorded."""
    stored: bool = False
    """Whether this answer wrote it to the project's remembered rules."""


class SessionRules:
    def __init__(self, settings: Settings, redactor: Redactor) -> None:
        self.policy = self._base = settings.policy
        self._remembered = RememberedRules(settings.project)
        self._added_hosts = settings.add_hosts
        self._redactor = redactor
        self._answered: list[SessionRule] = []
        self._masks: dict[str, str] = {}
        self._passes: list[tuple[Request, ValidAnswer]] = []

    def add_rule(self, request: Request, reply: ValidAnswer) -> SessionRule:
        """Changes nothing unless the rule would really decide `request` as `reply` says."""
        if len(self._answered) >= RULE_LIMIT:
            raise CrenelError(f"answers have added {RULE_LIMIT} rules to this run. Answer once")
        answered = self._draft(request, reply)
        verdict = self.policy.with_rules([answered.rule]).decide(request)
        if reply.allow and verdict.action == "deny":
            trace = self.trace(verdict)
            raise CrenelError(
                f"{request.destination} is {trace.get('reason')} ({trace.get('origin')}), "
                "and a deny rule wins. Undo that answer, or remove the rule"
            )
        if verdict.action != ("allow" if reply.allow else "deny"):
            raise CrenelError("no rule can name this request. Answer for the host, or once")
        if reply.scope == "always":
            answered = self._store(answered)
        self._set([*self._answered, answered])
        return answered

    def remove_rule(self, answered: SessionRule) -> None:
        if answered.stored:
            self._remembered.forget(answered.rule.text)
        self._set([each for each in self._answered if each is not answered])

    def trace(self, verdict: Verdict) -> DecisionTrace:
        if verdict.rule is None:
            return DecisionTrace(reason=verdict.reason)
        text = verdict.rule.text
        mask = self._masks.get(text, text)
        reason = verdict.reason.replace(text, mask)
        return DecisionTrace(reason=reason, rule=mask, origin=verdict.rule.origin)

    def allow_line(self, request: Request) -> str | None:
        """The one line that would let `request` through, if there is one."""
        if self.policy.decide(request).action == "deny" or self._guarded(request):
            return None
        return rule_line(request)

    def add_pass(self, request: Request, reply: ValidAnswer) -> None:
        self._passes.append((request, reply))
        del self._passes[:-PASS_LIMIT]

    def use_pass(self, request: Request) -> ValidAnswer | None:
        for index, (passing, _) in enumerate(self._passes):
            if passing == request:
                return self._passes.pop(index)[1]
        return None

    def remove_passes(self, reply: ValidAnswer) -> int:
        """Returns how many of this answer's passes were still unused."""
        before = len(self._passes)
        self._passes = [each for each in self._passes if each[1] is not reply]
        return before - len(self._passes)

    def _guarded(self, request: Request) -> bool:
        return request.host not in self._added_hosts and bool(certain_refusal(self.policy, request))

    def _draft(self, request: Request, reply: ValidAnswer) -> SessionRule:
        line = rule_line(request, allow=reply.allow, applies_to=reply.applies_to)
        rule = parse_rule(line, f"answer by {reply.by}")
        redact = self._redactor.text
        # A rule quotes and escapes its path, after which the redactor may not know a secret.
        if reply.applies_to == "path" and redact(request.path) != request.path:
            visible = shown(request, self._redactor)
            host_line = redact(rule_line(request, allow=reply.allow))
            return SessionRule(rule, f'{host_line} {visible.method} "{visible.path}"')
        return SessionRule(rule, rule.text.replace(request.host, redact(request.host)))

    def _store(self, answered: SessionRule) -> SessionRule:
        line = answered.rule.text
        if answered.text != line:
            raise CrenelError(
                "that rule would hold a secret, so it is not remembered. "
                "Answer for this run, or for the whole host"
            )
        if any(rule.text == line for rule in self._remembered.rules()):
            return answered
        self._remembered.add(line)
        return replace(answered, stored=True)

    def _set(self, answered: list[SessionRule]) -> None:
        self.policy = self._base.with_rules(each.rule for each in answered)
        self._answered = answered
        self._masks = {each.rule.text: each.text for each in answered}
