"""npm, whose variables pnpm and Yarn 1 read too."""

import json
import os

from .findings import Findings
from .outside import Outside

TOOLS = ("npm",)
VARIABLES = ("NPM_CONFIG_",)
FILES = (
    *("~/.npmrc", "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "$NVM_BIN/../etc/npmrc"),
    *("/opt/homebrew/etc/npmrc", "$NPM_CONFIG_USERCONFIG", "$NPM_CONFIG_GLOBALCONFIG"),
)

# `npm install` posts the list of packages here for an audit.
_AUDIT = "/-/npm/v1/security/**"
_ASK = ("config", "list", "--json", "--no-update-notifier")


def find(outside: Outside) -> Findings:
    found = Findings()
    settings = json.loads(outside.ask("npm", *_ASK)[0] or "{}")
    for key, url in settings.items():
        if key == "registry" and url.rstrip("/") == _default(outside):
            found.admit(url, mirror=False, posts_to=_AUDIT)
        elif key.rpartition(":")[2] == "registry" and (url := found.admit(url, posts_to=_AUDIT)):
            found.env[f"npm_config_{key}"] = url
    if url := found.env.get("npm_config_registry"):
        url = url.rstrip("/")
        found.env |= {"YARN_NPM_REGISTRY_SERVER": url, "COREPACK_NPM_REGISTRY": url}
    return found


def _default(outside: Outside) -> str:
    """npm ignores a variable that is empty, and refuses to read one file twice."""
    env = {name: "" for name in outside.env if name.upper().startswith(VARIABLES)}
    nowhere = (f"--userconfig={os.devnull}", f"--globalconfig={os.devnull}/none")
    answer = outside.ask("npm", *_ASK, *nowhere, env=env)[0]
    return json.loads(answer or "{}").get("registry", "").rstrip("/")
