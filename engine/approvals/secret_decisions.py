"""Describes the decision on the known secrets that a request carries."""

from typing import NamedTuple

from ..model.secret_name import SecretName
from ..record.schema import DecisionTrace


class SecretDecision(NamedTuple):
    passes: bool
    masked: frozenset[SecretName]
    """The secrets to overwrite. The rest are sent as they are."""
    trace: DecisionTrace
    """Its `allow_with` has a line for each secret that a rule could let through."""
