"""The host's programs are never taken from where a sandbox can write."""

import subprocess
import sys

import pytest

from crenel.engine.model.mount import Mount
from crenel.engine.model.project import Project
from crenel.engine.model.trusted_exec import TrustedExecutables, find_tool, writable_folders


def program(path, text="#!/bin/sh\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("way", ["plain", "link", "links", "interpreter", "repository"])
def test_a_program_that_a_sandbox_could_change_is_passed_over(tmp_path, monkeypatch, way):
    (workspace := tmp_path / "repository/part").mkdir(parents=True)
    (tmp_path / "repository/.git").mkdir()
    safe, first = program(tmp_path / "safe/tool"), tmp_path / "first"
    first.mkdir()
    if way in ("plain", "repository"):
        first = program((workspace if way == "plain" else workspace.parent) / "bin/tool").parent
    elif way == "link":
        (first / "tool").symlink_to(program(workspace / "tool"))
    elif way == "links":
        (workspace / "turn").symlink_to(safe)
        (tmp_path / "between").symlink_to(workspace / "turn")
        (first / "tool").symlink_to(tmp_path / "between")
    else:
        program(first / "tool", f"#!{workspace}/python\n")
    monkeypatch.setenv("PATH", f".:{first}:{safe.parent}")
    assert find_tool("tool", workspace) == safe


def test_variables_lose_what_names_a_writable_place(tmp_path, monkeypatch):
    (workspace := tmp_path / "a b").mkdir()
    mounts = [Mount(tmp_path / name, tmp_path, name == "kept") for name in ("kept", "shared")]
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/shared/lib:{tmp_path}/kept:{workspace}")
    monkeypatch.setenv("NODE_OPTIONS", f"--require='{workspace}/hook.js'")
    monkeypatch.setenv("INDEX", f"file://{tmp_path}/shared")
    env = TrustedExecutables(writable_folders(Project.at(workspace), mounts)).env
    assert env["PYTHONPATH"] == f"{tmp_path}/kept"
    assert not {"NODE_OPTIONS", "INDEX"} & set(env)


def test_a_writable_folder_is_known_under_another_name(tmp_path, workspace, bubblewrap):
    """A second mount stands in for another spelling on a disk that ignores case."""
    program(workspace / "bin/tool")
    (alias := tmp_path / "WORKSPACE").mkdir()
    code = f"""import os, pathlib; from crenel.engine.model.trusted_exec import TrustedExecutables
os.environ["PATH"] = "{alias}/bin"
for writable in [], [pathlib.Path("{workspace}")]:
    print(TrustedExecutables(writable).find("tool"))"""
    mounted = ["bwrap", "--dev-bind", "/", "/", "--bind", workspace, alias]
    said = subprocess.check_output([*mounted, sys.executable, "-I", "-c", code], text=True)
    assert said == f"{alias}/bin/tool\nNone\n"
