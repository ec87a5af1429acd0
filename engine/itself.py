"""How Crenel starts its own command line: isolated, so that no workspace can lend it a module."""

import sys

CRENEL = (sys.executable, "-I", "-m", "crenel.app")
