import gc
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    "support.fixtures",
    "support.cluster.selection",
    "support.backends",
    "support.cluster.fixtures",
    "support.unix_sockets",
    "support.checkpoints",
    "support.layers",
    "support.terminal",
    "support.ssh",
    "support.real_agents",
    "support.skips",
]

# On a busy machine, how long an example takes says nothing about the code.
settings.register_profile(
    "untimed", settings.default, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("untimed")


def pytest_configure():
    """A suite that is started with `&` or nohup would pass ignored signals on to every run."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda _number, _frame: None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector away from the modules and tests, which last until the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def crenel_home(tmp_path, monkeypatch):
    """Every test has a Crenel home of its own, and none of the machine's proxy settings."""
    home = tmp_path / "crenel-home"
    monkeypatch.setenv("CRENEL_HOME", str(home))
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return home
