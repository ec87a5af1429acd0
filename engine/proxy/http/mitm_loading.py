"""Lets mitmproxy's HTTP layers be imported alone. It must be imported before any of them."""

import importlib.util
import sys
from types import ModuleType


def _import_without_init(package: str) -> ModuleType:
    """Registers a package without running its `__init__`, so that its modules load one by one."""
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        assert spec
        sys.modules[package] = importlib.util.module_from_spec(spec)
        parent, _, name = package.rpartition(".")
        setattr(sys.modules[parent], name, sys.modules[package])
    return sys.modules[package]


# These two packages import every layer, QUIC included.
_import_without_init("mitmproxy.proxy.layers")
_package = _import_without_init("mitmproxy.proxy.layers.http")
# The HTTP/2 layer takes the events from its package.
_events = importlib.import_module("mitmproxy.proxy.layers.http._events")
vars(_package).update({name: getattr(_events, name) for name in _events.__all__})
