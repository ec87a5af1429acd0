"""Lists the agents. To add one, write its module and its rules beside this file, and name it here.

Every run imports these modules, so they must import nothing slow.
"""

from . import claude, codex

AGENTS = {agent.name: agent for agent in (claude.AGENT, codex.AGENT)}
