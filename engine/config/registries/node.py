"""Finds the registries of npm, whose variables pnpm and Yarn 1 read too."""

import re

from ...model import guest_paths
from ...model.trusted_exec import TrustedExecutables
from .access import RegistryAccess

TOOLS = ("npm",)
VARIABLES = ("NPM_CONFIG_",)
FILES = (
    *("~/.npmrc", "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "$NVM_BIN/../etc/npmrc"),
    *("/opt/homebrew/etc/npmrc", "$NPM_CONFIG_USERCONFIG", "$NPM_CONFIG_GLOBALCONFIG"),
)

# `npm install` posts the list of packages here for an audit.
_AUDIT = "/-/npm/v1/security/**"
# The listing starts with the defaults, and comments out whatever is overridden.
_SETTING = re.compile(r'^(; )?((?:@[\w.-]+:)?registry) = "(.*?)"', re.MULTILINE)


def find(programs: TrustedExecutables) -> RegistryAccess:
    found = RegistryAccess()
    # The JSON form leaves out a URL with a password, where this one only masks the password.
    listing = programs.output_of("npm", "config", "list", "--long", "--no-update-notifier")[0]
    settings = _SETTING.findall(listing)
    for overridden, key, url in settings:
        if overridden:
            continue
        mirror = (key, url.rstrip("/")) != ("registry", settings[0][2].rstrip("/"))
        if (url := found.admit(url, mirror=mirror, posts_to=_AUDIT)) and mirror:
            found.env[f"npm_config_{key}"] = url
    # A scope's variable has a name that `sh` drops on Debian, so a file holds it too.
    if scopes := [
        f"{name.removeprefix('npm_config_')}={url}\n"
        for name, url in found.env.items()
        if "@" in name
    ]:
        found.files[str(guest_paths.NPMRC)] = "".join(scopes)
        found.env["NPM_CONFIG_GLOBALCONFIG"] = str(guest_paths.NPMRC)
    if url := found.env.get("npm_config_registry", "").rstrip("/"):
        found.env |= {"YARN_NPM_REGISTRY_SERVER": url, "COREPACK_NPM_REGISTRY": url}
    return found
