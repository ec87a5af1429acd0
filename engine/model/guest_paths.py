"""Lists the paths at which Crenel's own files appear inside the sandbox."""

import os
from pathlib import Path

ROOT = Path("/crenel")
# Leads to `$HOME`, wherever that is.
HOME = ROOT / "home"
SHARED = ROOT / "run"
AUTHORITY = SHARED / "ca.pem"
BUNDLE = SHARED / "ca-bundle.pem"
KEY_STORE = SHARED / "cacerts"
NSS_DATABASE = SHARED / "cert9.db"
FIREFOX_POLICIES = SHARED / "firefox-policies.json"
GITCONFIG = SHARED / "gitconfig"
# The settings of package tools that no variable can carry.
NPMRC = ROOT / "npmrc"
NETRC = ROOT / "netrc"
# Copies of the files that the user's git settings name, each under its path on the host.
GIT_FILES = ROOT / "git-files"
# The public keys of an ssh grant.
SSH_FILES = ROOT / "ssh"
# A read-only view of the workspace, where mounts keep its folders from being renamed.
PINNED = ROOT / "pinned"
# Init's code, and the host's Python that runs it.
CODE = ROOT / "init"
HOST = ROOT / "host"


def host_home() -> Path:
    """Returns what `~` stands for on the host. What is mounted below it is found by `~` inside."""
    return Path("/", os.path.normpath(Path.home()).lstrip("/"))


def as_target(path: Path) -> Path:
    """Returns a mount's target with the host's home folder in the place of `/crenel/home`."""
    return host_home() / path.relative_to(HOME) if HOME in path.parents else path
