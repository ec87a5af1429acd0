"""Isolated runs share large dependency folders, through an overlay of either back end."""

import os
import subprocess
import sys

import pytest

from crenel.engine.workspace.isolated.copies import all_copies
from crenel.engine.workspace.isolated.layers.overlay import Overlay
from support.backends import PYTHON_MOUNTS
from support.fixtures import CRENEL, eventually
from support.layers import make_large, write_files

pytestmark = pytest.mark.usefixtures("overlays")

UNIX_SOCKET = """
import socket
(server := socket.socket(socket.AF_UNIX)).bind("s"), server.listen()
socket.socket(socket.AF_UNIX).connect("s")
"""


@pytest.fixture(autouse=True)
def project(workspace):
    names = ["main.js", "web/app.js", "node_modules/a/index.js", "web/node_modules/b/index.js"]
    write_files(workspace, {name: f"{name}\n" for name in names})
    for folder in ("node_modules", "web/node_modules"):
        make_large(workspace / folder)


def layers_of_the_copy():
    (copy,) = all_copies()
    return sorted(layer.path for layer in Overlay(copy.files).layers)


@pytest.mark.not_on_cluster("a pod gets whole copies of the dependency folders")
def test_a_run_changes_shared_folders_as_its_own(crenel, backend, workspace):
    script = f"""set -e
        {sys.executable} -c '{UNIX_SOCKET}'; rm s
        echo edited >> main.js; echo patched >> node_modules/a/index.js
        cat main.js node_modules/a/index.js web/node_modules/b/index.js
        read line
        cat main.js
        rm -r web node_modules; mkdir node_modules; ls . node_modules"""
    flags = [*backend, *PYTHON_MOUNTS, "--isolate", "--name=one"]
    command = [*CRENEL, "run", *flags, "--", "sh", "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=workspace, text=True, **pipes) as run:
        seen = [run.stdout.readline().strip() for _ in range(5)]
        assert seen[1::2] == ["edited", "patched"]
        assert seen[-1] == "web/node_modules/b/index.js"
        assert layers_of_the_copy() == ["node_modules", "web/node_modules"]
        eventually(lambda: "main.js" in crenel("diff", "one", "--stat").stdout)
        assert crenel("undo", "one", "-y").returncode == 0
        output, summary = run.communicate("\n")
    assert output.split() == ["main.js", ".:", "main.js", "node_modules", "node_modules:"], summary
    assert (workspace / "node_modules/a/index.js").read_text() == "node_modules/a/index.js\n"
    assert "node_modules" in summary

    undone = crenel("undo", "one", "-y")
    assert undone.returncode == 0, undone.stderr
    (copy,) = all_copies()
    assert os.listdir(copy.files / "web") == ["app.js"]
    assert layers_of_the_copy() == []
    # Where root has mounted it, the kernel's folder must not keep the user from removing the copy.
    made = (Overlay(copy.files).work / "work").stat()
    assert made.st_uid == os.getuid() or made.st_mode & 0o777 == 0o777


@pytest.mark.not_on_cluster("a pod gets whole copies of the dependency folders")
def test_rules_and_mounts_reach_into_a_shared_folder(sandboxed, workspace):
    write_files(workspace, {"node_modules/a/key.pem": "key"})
    script = (
        "cat node_modules/a/key.pem; cat node_modules/a/index.js web/node_modules/b/*.js; touch x"
    )
    inner = f"--mount=/usr/share:{workspace}/web/node_modules/b/linked:ro"
    done = sandboxed(script, "--isolate", inner, '--rule=fs deny "**/*.pem"')
    assert done.stdout.split() == ["node_modules/a/index.js", "web/node_modules/b/index.js"]
    assert layers_of_the_copy() == ["web/node_modules"]
    assert "node_modules/\n" not in done.stderr  # Neither reading nor copying counts as a change.

    script = "echo written > /web/node_modules/b/index.js; cat web/node_modules/b/*; ls /b"
    mounts = [f"--mount={workspace}/web:/web:rw", f"--mount={workspace}/web/node_modules/b:/b"]
    done = sandboxed(script, "--isolate", *mounts)
    assert done.stdout.split() == ["written", "index.js"]
    assert ": web/node_modules/\n" in done.stderr


def test_a_refused_rename_is_explained(crenel, bubblewrap):
    script = "git init -q; git add web/app.js; git mv web site; mv web site; ls site/node_modules"
    done = crenel("run", *bubblewrap, "--isolate", "--", "sh", "-c", script)
    assert done.stdout.split() == ["b", "large.bin"]
    assert "/web (seen in the output)" in done.stderr and "Use `mv`, and then" in done.stderr


@pytest.mark.not_on_cluster("a pod gets whole copies of the dependency folders")
def test_a_copy_is_filled_where_the_overlay_is_refused(crenel, sandboxed):
    assert sandboxed("rm -r node_modules/a; touch work", "--isolate", "--name=one").returncode == 0
    (copy,) = all_copies()
    overlay = Overlay(copy.files)
    overlay.work.rename(overlay.work.with_name("elsewhere"))
    done = crenel("resume", "one", "--", "sh", "-c", "ls node_modules; cat web/node_modules/b/*")
    assert done.stdout.split() == ["large.bin", "web/node_modules/b/index.js"], done.stderr
    assert "no overlay can be mounted" in done.stderr
    assert layers_of_the_copy() == []
