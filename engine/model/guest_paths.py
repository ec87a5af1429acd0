"""Lists the paths at which Crenel's own files appear inside the sandbox."""

from pathlib import Path

ROOT = Path("/crenel")
HOME = ROOT / "home"
SHARED = ROOT / "run"
AUTHORITY = SHARED / "ca.pem"
BUNDLE = SHARED / "ca-bundle.pem"
KEY_STORE = SHARED / "cacerts"
NSS_DATABASE = SHARED / "cert9.db"
GITCONFIG = SHARED / "gitconfig"
# Copies of the files that the user's git settings name, each under its path on the host.
GIT_FILES = ROOT / "git-files"
# A read-only view of the workspace, where mounts keep its folders from being renamed.
PINNED = ROOT / "pinned"
# Init's code, and the host's Python that runs it.
CODE = ROOT / "init"
HOST = ROOT / "host"
