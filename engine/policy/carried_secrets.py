"""Describes the known secrets that were found in a request, as the topic of a decision."""

from dataclasses import dataclass, field, replace

from ..model.secret_name import SecretName, by_source, shown_name
from ..util.errors import CrenelError
from ..util.text import first_few
from .policy import Policy, TrafficRule, Verdict
from .rules import Request, RuleTarget
from .secret_rules import SecretRule
from .topic import AnswerAction, Topic

# A reason names this many secrets. Each has an event of its own.
SECRETS_NAMED = 5


@dataclass(frozen=True)
class Carried(Topic):
    KIND = "secret"
    VERB = "send"

    secrets: tuple[SecretName, ...]
    place: str
    """Such as `body` or `WebSocket message`."""
    can_mask: bool
    shared_names: frozenset[str] = field(default=frozenset[str](), compare=False)
    """The names that several secrets have. A rule for one of those names its source."""

    def verdict(self, policy: Policy, request: Request) -> Verdict:
        """Allows a request once a rule sends or masks each of its secrets."""
        rules = [policy.secret_rule(request, secret) for secret in self.secrets]
        decided = [rule for rule in rules if rule]
        for rule in decided:
            if rule.action == "deny":
                return Verdict("deny", rule, f"denied by {rule.text}")
            if rule.action == "mask" and not self.can_mask:
                return Verdict("deny", rule, f"it cannot be masked there, as {rule.text} requires")
        if len(decided) < len(rules):
            return Verdict("unlisted", None, "no secret rule lets that through")
        return Verdict("allow", decided[0], f"let through by {decided[0].text}")

    @property
    def reason(self) -> str:
        names = by_source(map(shown_name, self.secrets), SECRETS_NAMED)
        return f"carries {names} in its {self.place}"

    def subject(self, request: Request) -> str:
        names = first_few([shown_name(secret).name for secret in self.secrets], SECRETS_NAMED)
        return f"{names} for {request.destination}"

    def details(self) -> dict[str, object]:
        secrets = [shown_name(secret)._asdict() for secret in self.secrets]
        return {"secrets": secrets, "place": self.place, "can_mask": self.can_mask}

    def event_fields(self) -> dict[str, object]:
        return {"carries": [str(shown_name(secret)) for secret in self.secrets]}

    def in_question(self, policy: Policy, request: Request) -> Topic:
        return replace(self, secrets=tuple(self.undecided(policy, request)))

    def rules(
        self, policy: Policy, request: Request, action: AnswerAction, target: RuleTarget
    ) -> list[TrafficRule]:
        rules = [self._rule(action, each, target) for each in self.undecided(policy, request)]
        if not all(rule.is_exact for rule in rules):
            raise CrenelError("no rule can name this secret. Answer once")
        return [*rules]

    def allow_lines(self, policy: Policy, request: Request) -> list[str]:
        target = RuleTarget.of(request)
        rules = (self._rule("allow", each, target) for each in self.undecided(policy, request))
        return [rule.text for rule in rules if rule.is_exact]

    def undecided(self, policy: Policy, request: Request) -> list[SecretName]:
        """Returns the secrets that no rule covers."""
        return [secret for secret in self.secrets if not policy.secret_rule(request, secret)]

    def only(self, request: Request, *secrets: SecretName) -> Request:
        """Returns the request as far as it concerns some of the secrets."""
        return replace(request, topic=replace(self, secrets=secrets))

    def _rule(self, action: AnswerAction, secret: SecretName, target: RuleTarget) -> SecretRule:
        source = secret.source if secret.name in self.shared_names else ""
        return SecretRule(action, secret.name, target, source)
