"""Loads mitmproxy's HTTP layers without the parts of mitmproxy that they import and never use.

Those parts would make a run's first request wait twice as long.
"""

import importlib.util
import sys
from collections.abc import Generator
from contextlib import contextmanager
from types import ModuleType

# The modules that Crenel does use name these only in annotations, defaults and base classes, or in
# code that it does not run.
UNUSED = (
    "OpenSSL",
    "certifi",
    "cryptography.x509",
    "mitmproxy.certs",
    "mitmproxy.contrib.kaitaistruct.dtls_client_hello",
    "mitmproxy.flow",
    "mitmproxy.net.http.cookies",
    "mitmproxy.net.http.multipart",
    "mitmproxy.options",
    "mitmproxy.proxy.layers.tcp",
    "mitmproxy.proxy.layers.udp",
    "mitmproxy.proxy.mode_specs",
    "mitmproxy.websocket",
)


class _Unloaded(type):
    """Makes classes that stand for any name in an unused module, while mitmproxy is imported."""

    is_importing = False

    def __getattr__(cls, name: str) -> "_Unloaded":
        return _placeholder(name)

    def __call__(cls, *_arguments: object, **_options: object) -> "_Unloaded":
        return _placeholder(cls.__name__)


def _placeholder(name: str) -> _Unloaded:
    if name.startswith("__") or not _Unloaded.is_importing:
        raise AttributeError(f"{name} is in a part of mitmproxy that Crenel does not load")
    return _Unloaded(name, (), {})


@contextmanager
def without_unused_modules() -> Generator[None]:
    """Gives the block's imports an empty module for each in `UNUSED`. Later imports are real."""
    missing = [name for name in UNUSED if name not in sys.modules]
    for name in missing:
        sys.modules[name] = module = ModuleType(name)
        vars(module)["__getattr__"] = _placeholder
    # One module says `import mitmproxy.flow`, and so looks for it in the package.
    package = vars(importlib.import_module("mitmproxy"))
    package["flow"] = sys.modules["mitmproxy.flow"]
    _Unloaded.is_importing = True
    try:
        yield
    finally:
        _Unloaded.is_importing = False
        for name in missing:
            del sys.modules[name]
        if "mitmproxy.flow" in missing:
            del package["flow"]


def import_without_init(package: str) -> ModuleType:
    """Registers a package without running its `__init__`, so that its modules load one by one."""
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        assert spec
        sys.modules[package] = importlib.util.module_from_spec(spec)
        parent, _, name = package.rpartition(".")
        setattr(sys.modules[parent], name, sys.modules[package])
    return sys.modules[package]
