"""Lists the agents. To add one, write its module and its rules beside this file, and name it here.

Every run imports these modules, so they must import nothing slow.
"""

from . import aider, claude, codex, copilot, gemini, opencode

_MODULES = (claude, codex, gemini, opencode, aider, copilot)
AGENTS = {module.AGENT.name: module.AGENT for module in _MODULES}
