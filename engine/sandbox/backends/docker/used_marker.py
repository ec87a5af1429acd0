"""Records whether this Crenel home has used the relay. If not, `clean` needs no engine."""

from ....util import paths

_MARK = "relay-used"


def note() -> None:
    (paths.state_dir() / _MARK).touch(0o600)


def noted() -> bool:
    return (paths.state_dir() / _MARK).exists()
