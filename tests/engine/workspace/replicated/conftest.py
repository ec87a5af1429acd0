"""In this folder, `backend` shares no disk with the tests: it is a distant engine, or a cluster."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.backends import make_image, need
from support.distant_engine import DistantEngine, garbled, python_files

_PROGRAMS = (
    "sh cat echo ls mkdir rm mv ln touch sleep grep find test chmod head true seq xargs wget"
)


@pytest.fixture(scope="session")
def tools_image(engine):
    """Has a shell, git and Python of its own, since nothing of the host can be mounted."""
    need("busybox", "git")
    python, files = python_files()
    git = Path(shutil.which("git")).resolve()
    linked = subprocess.run(["ldd", git], capture_output=True, text=True).stdout
    files |= {path[1:]: Path(path).resolve() for path in re.findall(r"(/\S+) \(0x", linked)}
    files |= {"bin/git": git, "bin/busybox": Path(shutil.which("busybox")).resolve()}
    links = {f"bin/{name}": "busybox" for name in _PROGRAMS.split()} | {"bin/python3": str(python)}
    return make_image(engine, "crenel-test-tools", files, links, ["ENV PATH=/bin"])


@pytest.fixture
def unshared(engine, relay_image, tools_image, tmp_path, monkeypatch):
    """The options for an engine that lacks every folder of this test."""
    with DistantEngine(engine) as forwarder:
        elsewhere = garbled(str(tmp_path))
        forwarder.requests[f'"Source": "{tmp_path}'] = f'"Source": "{elsewhere}'
        forwarder.answers[elsewhere] = str(tmp_path)
        monkeypatch.setenv("DOCKER_HOST", forwarder.url)
        yield ["--backend=docker", f"--image={tools_image}", "--isolate"]


@pytest.fixture(params=["unshared", "kubernetes"])
def backend(request):
    return request.getfixturevalue(request.param)
