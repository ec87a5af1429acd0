"""The names that the standard library has on Linux and lacks on macOS, by typeshed's stubs."""

import ast
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

# Low-level modules first, since the others copy their names when they are imported.
MODULES = (
    *("_socket", "errno", "fcntl", "mmap", "resource", "select", "termios", "time"),
    *("os", "signal", "socket"),
)
OLDEST = (3, 12)


def absent_names():
    stubs = Path(find_spec("pyright").origin).parent / "dist/dist/typeshed-fallback/stdlib"
    return {module: sorted(_absent(stubs, module)) for module in MODULES}


def _absent(stubs, module):
    file = next(filter(Path.exists, (stubs / f"{module}.pyi", stubs / module / "__init__.pyi")))
    body = ast.parse(file.read_text()).body
    for version in (OLDEST, sys.version_info):
        linux, darwin = (
            set(_defined(body, SimpleNamespace(platform=platform, version_info=version)))
            for platform in ("linux", "darwin")
        )
        yield from linux - darwin


def _defined(body, system):
    for node in body:
        match node:
            case ast.If(test, then, otherwise):
                holds = eval(ast.unparse(test), {"sys": system})
                yield from _defined(then if holds else otherwise, system)
            case ast.ImportFrom(names=names):
                yield from (name.asname for name in names if name.asname)
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.AnnAssign(ast.Name(name)):
                yield name
            case ast.Assign([ast.Name(name)]):
                yield name
