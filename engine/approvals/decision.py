"""The gate's answer to one request."""

from typing import NamedTuple

from ..record.schema import DecisionTrace, Outcome


class Decision(NamedTuple):
    outcome: Outcome
    trace: DecisionTrace

    @property
    def passes(self) -> bool:
        return self.outcome in ("allowed", "approved")
