"""Asks before a run whether to accept `agent.yaml`, and whether to use an agent's fragment."""

import os

from ..engine.config.fragments import available, expand
from ..engine.config.policy_lines import Use
from ..engine.config.project_file import ProjectFile
from ..engine.config.remembered_rules import RememberedRules
from ..engine.config.settings import Settings
from ..engine.util import paths
from ..engine.util.errors import CrenelError
from .messages import can_ask, confirm

ANY_VERSION = "any"


def review(file: ProjectFile) -> str:
    return "\n".join([f"{file.status}:", *(file.review() or ["  it sets nothing"])])


def require_trust(file: ProjectFile, pin: str | None) -> None:
    """Raises unless the file is trusted, or is accepted now by the user or by `pin`, the value of
    `--trust`. A wrong hash fails even if the file is trusted."""
    if pin not in (None, ANY_VERSION) and pin.lower().removeprefix("sha256:") != file.digest:
        found = f"its hash is {file.digest}" if file.digest else "there is none"
        raise CrenelError(
            f"{file.name} is not the version that --trust names: {found}. See `crenel trust`"
        )
    if file.is_trusted:
        file.keep_trust()
        return
    if pin is None and not can_ask():
        pinned = f"--trust={file.digest}" if file.digest else "--trust"
        raise CrenelError(f"{review(file)}\nAccept it with `crenel trust`, or pass {pinned}")
    if pin is None and not confirm(review(file), "Accept this?", default=False):
        raise CrenelError(f"{file.name} was not accepted, so nothing was done")
    file.trust()


def missing_fragment(settings: Settings) -> Use | None:
    """Returns the fragment of an agent that is about to start with nothing allowed."""
    # A grant reaches the model, which is enough for a script. A person needs the rest as well.
    granted = [rule for grant in settings.grants for rule in grant.rules if can_ask()]
    granted += settings.ssh.rules if settings.ssh else []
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
