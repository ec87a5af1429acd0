"""Checks an answer, which arrives as JSON from a socket or from a program."""

from dataclasses import dataclass
from typing import Any, cast, get_args

from ..control.messages import AppliesTo, Scope
from ..record.schema import DecisionTrace
from ..util.errors import CrenelError
from ..util.text import escape_controls

SCOPES: tuple[Scope, ...] = get_args(Scope.__value__)
TARGETS: tuple[AppliesTo, ...] = get_args(AppliesTo.__value__)
# Room for a name or a ticket's URL; each released request repeats them in the record.
TEXT_LIMIT = 256


@dataclass(frozen=True)
class ValidAnswer:
    allow: bool
    by: str
    scope: Scope = "once"
    applies_to: AppliesTo = "host"
    reference: str = ""
    mask: bool = False

    def trace(self) -> DecisionTrace:
        verb = "masked" if self.mask else "approved" if self.allow else "denied"
        reason = f"{verb} by {self.by}"
        trace = DecisionTrace(reason=reason, scope=self.scope, by=self.by)
        if self.reference:
            trace["reference"] = self.reference
        return trace


def fields_of(answer: object) -> dict[str, Any]:
    if not isinstance(answer, dict):
        raise CrenelError("an answer must be a JSON object")
    return cast(dict[str, Any], answer)


def parse_answer(fields: dict[str, Any], by: str) -> ValidAnswer:
    """Validates an answer's fields. `by` is who answered, unless the answer names someone."""
    allow = fields.get("allow")
    if not isinstance(allow, bool):
        raise CrenelError("an answer's `allow` must be true or false")
    mask = fields.get("mask", False)
    if not isinstance(mask, bool):
        raise CrenelError("an answer's `mask` must be true or false")
    return ValidAnswer(
        mask=allow and mask,
        allow=allow,
        by=text(fields, "by") or by,
        scope=_choice(fields, "scope", SCOPES),
        applies_to=_choice(fields, "applies_to", TARGETS),
        reference=text(fields, "reference"),
    )


def number(fields: dict[str, Any], name: str) -> int:
    value = fields.get(name)
    if type(value) is not int:
        raise CrenelError(f"an answer's `{name}` must be a whole number")
    return value


def text(fields: dict[str, Any], name: str, limit: int = TEXT_LIMIT) -> str:
    value = fields.get(name)
    if value is None:
        return ""
    if not isinstance(value, str) or len(value) > limit:
        raise CrenelError(f"an answer's `{name}` must be text of at most {limit} characters")
    return escape_controls(value)


def _choice[T](fields: dict[str, Any], name: str, choices: tuple[T, ...]) -> T:
    """Returns a field that must be one of `choices`, of which the first is the default."""
    value = fields.get(name)
    if value is None:
        return choices[0]
    if value not in choices:
        raise CrenelError(f"an answer's `{name}` must be one of {', '.join(map(str, choices))}")
    return value
