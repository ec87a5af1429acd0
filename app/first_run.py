"""Offers an agent's fragment when that agent is about to start with nothing allowed."""

import os

from ..engine.config.fragments import available, expand
from ..engine.config.policy_lines import Use
from ..engine.config.remembered_rules import RememberedRules
from ..engine.config.settings import Settings
from ..engine.util import paths
from .messages import can_ask, confirm


def missing_fragment(settings: Settings) -> Use | None:
    # A grant reaches the model, which is enough for a script. A person needs the rest as well.
    granted = [rule for grant in settings.grants for rule in grant.rules if can_ask()]
    rules = [rule for rule in settings.policy.rules if rule not in granted]
    if settings.unlisted == "allow" or any(rule.allows for rule in rules):
        return None
    name = f"agents/{os.path.basename(settings.command[0])}" if settings.command else ""
    return Use(name, "") if name in available() and name not in settings.policy.fragments else None


def shortfall(settings: Settings) -> str:
    needs = "all that it needs" if settings.grants else "its model"
    return f"no rule lets {settings.command[0]} reach {needs}"


def offer(use: Use, settings: Settings) -> bool:
    """Asks whether to use the fragment, and returns the answer, which holds for the project."""
    declined = settings.project.state / "declined" / use.name
    if declined.exists() or not can_ask():
        return False
    rules = expand([use], [settings.project.workspace]).policy.rules
    lines = [f"{shortfall(settings)} yet. {use.name} would add:"]
    explanation = "\n".join([*lines, *(rule.text for rule in rules)])
    accepted = confirm(explanation, "Use it for this project?", default=True)
    if accepted:
        RememberedRules(settings.project).add(use.text)
    else:
        paths.write_private(declined, b"")
    return accepted
