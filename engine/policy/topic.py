"""Defines what a decision can be about, other than a request's destination."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal

from .rules import Request, RuleTarget

if TYPE_CHECKING:
    from .policy import Policy, TrafficRule, Verdict

type Scope = Literal["once", "run", "always"]
type AnswerAction = Literal["allow", "mask", "deny"]


class Topic(ABC):
    """Is the subject of a decision on a request whose destination is allowed already.

    Subclass it as a frozen dataclass. All the text that it returns is shown and recorded, so that
    must be redacted and safe to print.
    """

    KIND: ClassVar[str]
    """Names it in `Question.topic` and for `crenel approve --about`."""
    VERB: ClassVar[str] = "allow"
    """Labels the key that says yes."""
    SCOPES: ClassVar[tuple[Scope, ...]] = ("once", "run", "always")
    """How long an answer can last. For any but `once`, `rules` must be defined."""
    FOLLOWS_UNLISTED: ClassVar[bool] = False
    """Whether `--unlisted` decides what no rule does. If not, that is always a question."""

    @abstractmethod
    def verdict(self, policy: "Policy", request: Request) -> "Verdict":
        """Returns `allow` or `deny`; any other action puts the question. It is called again for
        each held request after each answer, and must change nothing."""

    @property
    @abstractmethod
    def reason(self) -> str:
        """Completes "the request ...", as in `carries STRIPE_KEY from .env in its body`."""

    @abstractmethod
    def subject(self, request: Request) -> str:
        """Completes "allowed ..." and "denied ..."."""

    def details(self) -> dict[str, object]:
        """Returns further fields of the `Question`, for programs and panes."""
        return {}

    def event_fields(self) -> dict[str, object]:
        """Returns further fields of the events about the question and its answer."""
        return {"topic": self.KIND, "about": self.reason}

    def in_question(self, policy: "Policy", request: Request) -> "Topic":
        """Returns the part of the topic that the rules leave open."""
        return self

    def key(self, request: Request) -> Hashable:
        """Returns what the requests of one question share: by default, topic and destination."""
        return replace(request, method="", path="")

    def rules(
        self, policy: "Policy", request: Request, action: AnswerAction, target: RuleTarget
    ) -> "list[TrafficRule]":
        """Returns the rules that an answer adds, or raises `CrenelError` if none can say it."""
        return []

    def allow_lines(self, policy: "Policy", request: Request) -> list[str]:
        """Returns the rules that would have let the request through."""
        return []

    def allowed(self) -> Callable[[], None] | None:
        """Is told of a yes. If that changes later verdicts, it returns what undoes the change."""
        return None
