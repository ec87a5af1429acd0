"""Defines the two questions that a budget raises. No rule has a say in either."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from ..model.cost import dollars
from ..policy.policy import Policy, Verdict
from ..policy.rules import Request
from ..policy.topic import Topic
from .budget import CostBudget

_ASK = Verdict("ask", None, "the budget needs an answer")


@dataclass(frozen=True)
class OverBudget(Topic):
    """Asks for more money. The calls to all hosts share one question."""

    KIND, VERB, SCOPES = "budget", "extend", ("once",)

    budget: CostBudget

    def verdict(self, policy: Policy, request: Request) -> Verdict:
        return _ASK if self.budget.is_reached else Verdict("allow", None, "the budget has room")

    @property
    def reason(self) -> str:
        budget = self.budget
        return f"is over the budget: {dollars(budget.spent)} of {dollars(budget.limit)} is spent"

    def subject(self, request: Request) -> str:
        limit = dollars(self.budget.limit)
        return f"a model call past {limit}" if self.budget.is_reached else f"spending up to {limit}"

    def details(self) -> dict[str, object]:
        budget = self.budget
        return {
            "verb": f"{self.VERB} to {dollars(budget.next_limit)}",
            "spent_usd": budget.spent,
            "budget_usd": budget.limit,
            "extend_to_usd": budget.next_limit,
        }

    def key(self, request: Request) -> Hashable:
        return self.KIND

    def allowed(self) -> Callable[[], None]:
        return self.budget.extend()


@dataclass(frozen=True)
class Uncounted(Topic):
    """Asks whether calls that the budget cannot count may go on for the rest of the run."""

    KIND, VERB, SCOPES = "unpriced", "let through", ("once",)

    budget: CostBudget = field(compare=False)
    calls: str
    """Completes "calls to ...". It is redacted and safe to print."""
    why: str

    def verdict(self, policy: Policy, request: Request) -> Verdict:
        exempt = self.calls in self.budget.exempt
        return Verdict("allow", None, "an answer has let such calls through") if exempt else _ASK

    @property
    def reason(self) -> str:
        return f"cannot be counted against the budget: {self.why}"

    def subject(self, request: Request) -> str:
        return f"uncounted calls to {self.calls}"

    def key(self, request: Request) -> Hashable:
        return self

    def allowed(self) -> Callable[[], None]:
        self.budget.exempt.add(self.calls)
        return lambda: self.budget.exempt.discard(self.calls)
