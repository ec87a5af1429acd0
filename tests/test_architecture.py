"""The rules of docs/internals/architecture.md hold, and heavy libraries load only when needed."""

import ast
import re
import subprocess
import sys
import tomllib
from collections import Counter
from functools import cache
from importlib.metadata import packages_distributions
from itertools import repeat
from pathlib import Path

import pytest

from crenel.engine.model.backends import BACKENDS

ROOT = Path(__file__).parents[1]


@cache
def nodes_of(file):
    return [*ast.walk(ast.parse(file.read_text()))]


def nodes():
    for file in (
        file for top in ("app", "engine", "widgets") for file in (ROOT / top).rglob("*.py")
    ):
        yield from zip(repeat(str(file.relative_to(ROOT))), nodes_of(file))


def imports(folder):
    for file in (ROOT / folder).rglob("*.py"):
        package = file.relative_to(ROOT).parent.parts
        for node in nodes_of(file):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                module = [*base, *filter(None, [node.module])]
                yield from (".".join([*module, alias.name]) for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("engine", {"app", "widgets", "textual", "rich", "crenel"}), ("widgets", {"app", "crenel"})],
)
def test_imports_run_from_app_to_widgets_to_engine(folder, forbidden):
    assert {name.partition(".")[0] for name in imports(folder)} & forbidden == set()


def test_every_library_that_is_imported_is_declared():
    def normalised(requirement):
        return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (each for extra in project["optional-dependencies"].values() for each in extra)
    declared = {*map(normalised, (*project["dependencies"], *extras))}
    layers, providers = ("app", "engine", "widgets"), packages_distributions()
    used = {name.partition(".")[0] for folder in layers for name in imports(folder)}
    # Python 3.14 has `compression` in place of `backports`.
    used -= {*layers, *sys.stdlib_module_names, "_typeshed", "compression", "backports"}
    assert {name for name in used if declared.isdisjoint(map(normalised, providers[name]))} == set()


def engine_order():
    """The packages in the order of the manual's table, which is the one place that states it."""
    page = (ROOT / "docs/internals/architecture.md").read_text()
    return re.findall(r"^\| `engine/(\w+)/` \|", page, re.MULTILINE)


def test_the_manual_lists_all_of_the_engine():
    found = {path.stem for path in (ROOT / "engine").glob("[!_]*")}
    assert sorted(engine_order()) == sorted(found)


@pytest.mark.parametrize("package", engine_order())
def test_a_package_imports_only_those_above_it(package):
    allowed = engine_order()[: engine_order().index(package) + 1]
    used = (name.split(".") for name in imports(f"engine/{package}"))
    assert {parts[1] for parts in used if parts[0] == "engine"} <= set(allowed)


def test_one_module_forks_on_the_host():
    calls = ("fork", "posix_spawn", "closerange")
    found = {
        file
        for file, node in nodes()
        if getattr(node, "attr", "") in calls and ast.unparse(node.value) == "os"
    }
    assert {file for file in found if not file.startswith("engine/guest/")} == {
        "engine/process/spawn.py"
    }


def test_nothing_compares_with_a_back_ends_name():
    compared = (
        (file, node) for file, node in nodes() if isinstance(node, ast.Compare | ast.MatchValue)
    )
    found = {
        file
        for file, node in compared
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and part.value in BACKENDS
    }
    assert found == set()


def test_a_public_class_name_means_one_thing():
    names = Counter(
        node.name if isinstance(node, ast.ClassDef) else node.name.id
        for _, node in nodes()
        if isinstance(node, ast.ClassDef | ast.TypeAlias) and node.col_offset == 0
    )
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def loaded_by(*modules):
    """The file of each module that comes with these of Crenel's, less those of a bare Python."""
    code = f"""
import sys
before = set(sys.modules)
import {", ".join(f"crenel.{module}" for module in modules)}
for name in sys.modules.keys() - before:
    print(name, getattr(sys.modules[name], "__file__", ""))"""
    lines = subprocess.check_output([sys.executable, "-I", "-c", code], text=True).splitlines()
    return dict(line.split(" ", 1) for line in lines)


def test_a_start_imports_little():
    """Each module costs every run half a millisecond. Import a new one where it is needed."""
    loaded = loaded_by(
        *("app.cli", "app.commands.run", "engine.sandbox.backends.bubblewrap.backend"),
        *("engine.supervisor.supervisor", "engine.supervisor.preflight"),
        *("engine.workspace.monitor", "engine.workspace.shared"),
    )
    libraries = {name.partition(".")[0] for name in loaded if "site-packages" in loaded[name]}
    assert libraries <= {"_cffi_backend", "ahocorasick_rs", "cryptography", "orjson", "uvloop"}
    heavy = {"cryptography.x509", "cryptography.hazmat.primitives.serialization", "email", "pickle"}
    assert heavy.isdisjoint(loaded)
    assert sum(name.startswith("crenel.") for name in loaded) <= 300


def test_a_supervisor_has_every_compiled_module_of_init():
    """The libraries that init is shown are those that the supervisor has mapped."""
    compiled = {name for name, at in loaded_by("engine.guest.init").items() if at.endswith(".so")}
    assert compiled - loaded_by("app.commands.run").keys() <= {"_ctypes"}


def test_init_starts_without_typing():
    code = f"import sys; sys.path.append('{ROOT}/engine'); import guest.relay; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True).split()
    assert {"typing", "dataclasses"}.isdisjoint(loaded)


def test_a_run_with_no_traffic_leaves_certificates_to_a_child():
    code = "import sys, crenel.engine.supervisor.supervisor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-c", code], text=True).split()
    assert "cryptography.x509" not in loaded


def test_init_needs_the_standard_library_only():
    outside = (name for name in imports("engine/guest") if not name.startswith("engine.guest."))
    assert {name.partition(".")[0] for name in outside} <= {*sys.stdlib_module_names, "_typeshed"}


@pytest.mark.parametrize(
    "module", ["app.commands.run", "app.commands.logs", "engine.supervisor.supervisor"]
)
def test_heavy_libraries_are_imported_when_needed(module):
    code = f"import sys, crenel.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-c", code], text=True).split()
    assert set(loaded) & {"mitmproxy", "docker", "textual", "ruamel", "watchfiles"} == set()
