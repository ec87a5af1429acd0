"""The gate's answer to one request."""

from dataclasses import dataclass

from ..record.schema import DecisionTrace, Outcome


@dataclass(frozen=True, slots=True)
class Decision:
    outcome: Outcome
    trace: DecisionTrace

    @property
    def passes(self) -> bool:
        return self.outcome in ("allowed", "approved")
