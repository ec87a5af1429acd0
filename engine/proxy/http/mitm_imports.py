"""Trims two costs from mitmproxy. Import it before any of mitmproxy's layers."""

import importlib
import importlib.util
import sys
from types import ModuleType

from mitmproxy import http


def _without_init(package: str) -> ModuleType:
    """A package whose modules can be imported one by one."""
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        assert spec
        sys.modules[package] = importlib.util.module_from_spec(spec)
        parent, _, name = package.rpartition(".")
        setattr(sys.modules[parent], name, sys.modules[package])
    return sys.modules[package]


# These two packages import every layer, QUIC included, which doubles the first request's wait.
_without_init("mitmproxy.proxy.layers")
_package = _without_init("mitmproxy.proxy.layers.http")
# The HTTP/2 layer takes the events from its package.
_events = importlib.import_module("mitmproxy.proxy.layers.http._events")
vars(_package).update({name: getattr(_events, name) for name in _events.__all__})

# A debugging check of each message's field types, absent under `python -O`. It costs a tenth of
# a small request.
http.MessageData.__post_init__ = lambda self: None
