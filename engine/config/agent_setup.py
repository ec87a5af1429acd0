"""Sets a run up for the agent that it starts: its rules, its stored grant and its own settings.

Rules and grants are rights, so a program that may not be the agent gets them only after a yes.
"""

import hashlib
import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..agents import jsonc
from ..agents.agent import Agent
from ..agents.home import merge_in_home, read_table
from ..agents.recognition import Invocation
from ..agents.registry import AGENTS
from ..credentials import store
from ..credentials.grant import MARK, Grant
from ..policy.policy import Policy
from ..policy.rules import REMEMBERED, Rule, patterns_over
from ..util import paths
from ..util.errors import CrenelError
from .agent_program import NotInstalled, doubt_about
from .fragments import expand
from .layers import Layer
from .policy_lines import Use
from .settings import Settings

type AskToAllow = Callable[[str], bool | None]
"""Asks a person about an explanation, and returns None if nobody can answer."""


class AgentSetup:
    """Finds what an agent lacks in a run's settings, and adds it."""

    def __init__(self, invocation: Invocation, settings: Settings) -> None:
        self._invocation, self._agent, self._settings = invocation, invocation.agent, settings
        wanted = filter(None, (f"agents/{self._agent.name}", invocation.toolchain))
        # Where everything is allowed, a fragment could only mute hosts.
        missing = () if settings.unlisted == "allow" else wanted
        self._uses = [Use(name, "") for name in missing if name not in settings.policy.fragments]
        self._is_logged_in = self._has_login()
        stored = [] if self._is_logged_in else self._stored_grants()
        self._grants = [grant for grant in stored if grant.name not in settings.zones_grants]
        self._withheld = [grant.name for grant in stored if grant.name in settings.zones_grants]

    def apply(self, merge_over: Callable[[Layer], Settings], ask: AskToAllow) -> Settings:
        """Returns the run's settings. `merge_over` puts the user's layers over the agent's."""
        agent, settings = self._agent, self._settings
        notes: list[str] = []
        rights = [f"the rules {use.name}" for use in self._uses]
        rights += [f"the grant {grant.name}" for grant in self._grants]
        try:
            is_allowed = bool(rights) and self._is_allowed(ask)
        except NotInstalled:
            note = f"{self._program} is not installed here. Install it, or use an --image with it"
            return replace(settings, notes=(*settings.notes, note))
        if is_allowed:
            settings = merge_over({"policy": self._uses, "grants": [g.name for g in self._grants]})
            notes.append(f"{agent.title} gets {_listed(rights)} (--agent-setup off stops this)")
        elif rights:
            without = f"{self._program} runs without {_listed(rights)}"
            flag = "--agent-setup " if agent.name in AGENTS else "--use agents/"
            notes.append(f"{without}. If it is {agent.title}, add {flag}{agent.name}")
        for name in self._withheld:
            notes.append(f"{name} is a zone's grant. For {agent.title} too, add --grant {name}")
        if agent.grants and not (self._is_logged_in or self._grants or self._withheld):
            notes.append(f"no key is granted for {agent.title} → crenel grant {agent.grants[0]}")
        given = {mount.target for mount in settings.mounts}
        files = {
            place: text
            for place, text in agent.system_files.items()
            if given.isdisjoint((place, *place.parents))
        }
        return replace(
            settings,
            agent=agent.name,
            files={**files, **settings.files},
            notes=(*notes, *settings.notes, *filter(None, [agent.note])),
        )

    @property
    def _program(self) -> str:
        return shlex.join(self._invocation.words)

    def _has_login(self) -> bool:
        """Tells whether the user has chosen a login, which a stored grant must not displace."""
        settings = self._settings
        if not settings.env.keys().isdisjoint(self._agent.login_variables):
            return True
        return not settings.fresh_home and _has_own_login(self._agent, settings.project.home)

    def _stored_grants(self) -> list[Grant]:
        return [
            grant
            for grant in filter(None, map(store.find, self._agent.grants))
            if self._agent.takes(grant.name, grant.variables)
            and self._settings.env.keys().isdisjoint(grant.variables)
        ]

    def _is_allowed(self, ask: AskToAllow) -> bool:
        """Returns whether the program gets the rights. An answer holds for the same question."""
        project = self._settings.project
        if self._settings.agent_setup == self._agent.name:
            return True
        # The first release kept a no to an agent's fragment here.
        states = (project.state, *project.states_around())
        if any((state / "declined/agents" / self._agent.name).exists() for state in states):
            return False
        if not (doubt := doubt_about(self._invocation, self._settings) or self._narrower_rule()):
            return True
        question = "\0".join([self._program, doubt, *(grant.name for grant in self._grants)])
        kept = project.state / "agents" / hashlib.sha256(os.fsencode(question)).hexdigest()
        if kept.exists():
            return kept.read_bytes() == b"yes"
        if (answer := ask(self._explanation(doubt))) is not None:
            paths.write_private(kept, b"yes" if answer else b"no")
        return bool(answer)

    @cached_property
    def _fragments(self) -> Policy:
        writable = self._settings.writable
        return expand(self._uses, writable).policy

    def _narrower_rule(self) -> str:
        """Names a rule that the user wrote to keep from the sandbox what the agent would get."""
        policy = self._settings.policy
        added = [*self._fragments.rules, *(rule for grant in self._grants for rule in grant.rules)]
        for host in (each.host for rule in added if _allows_whole(rule) for each in rule.targets):
            names = {*patterns_over(host)} - {"*"}
            there = [rule for rule in policy.rules if any(t.host in names for t in rule.targets)]
            for rule in () if any(map(_allows_whole, there)) else there:
                is_own = not rule.origin.startswith((REMEMBERED, "grant ", *policy.fragments))
                if is_own and rule.action in ("allow_http", "mute_hosts"):
                    return f"it would get all of {host}, despite {rule.text}"
        return ""

    def _explanation(self, doubt: str) -> str:
        lines = [f"{self._program} looks like {self._agent.title}, but {doubt}. It would get:"]
        lines += [f"the grant {g.name}, for {', '.join(g.host_names)}" for g in self._grants]
        lines += [rule.text for rule in self._fragments.every_rule]
        return "\n".join(lines)


def prepare_home(settings: Settings, home: Path) -> None:
    """Gives the agent its defaults, and logs each agent in that can use one of the run's grants.

    A setting that is there stays, unless it is an earlier placeholder.
    """
    if settings.agent_setup == "off":
        return
    placeholders = {
        name: grant.placeholder for grant in settings.grants for name in grant.variables
    }
    wanted = [agent.defaults for agent in AGENTS.values() if agent.name == settings.agent]
    for agent in AGENTS.values():
        for variable, login in agent.logins.items():
            if variable in placeholders and not _has_own_login(agent, home):
                wanted.append(login(placeholders[variable]))
    for files in wanted:
        for name, table in files.items():
            with suppress(CrenelError):  # The agent then asks for what it lacks.
                merge_in_home(home, name, table, lambda old: isinstance(old, str) and MARK in old)


def _allows_whole(rule: Rule) -> bool:
    return rule.action in ("allow_http", "allow_tcp") and not rule.reads_requests


def _has_own_login(agent: Agent, home: Path) -> bool:
    if not agent.own_login:
        return False
    file, key = agent.own_login
    return bool((read_table(home, file, jsonc.loads) or {}).get(key))


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
