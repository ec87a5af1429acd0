"""In this folder, the real `crenel` command runs on an imitation of macOS. No Mac is involved.

`imitation/` says what that covers. The Docker engine is the tests' own. It is found as Colima's
is, by a context, and reached through the relay, since it reports another kernel than Darwin.
"""

import hashlib
import json
import os
import site
import sys
import venv
from pathlib import Path

import pytest

from support.fixtures import CRENEL
from tests.e2e.macos.imitation.absent_names import absent_names

IMITATION = Path(__file__).with_name("imitation")


@pytest.fixture(scope="session")
def mac_prefix(tmp_path_factory):
    """An environment whose every Python process is imitated, even under -I."""
    prefix = tmp_path_factory.mktemp("mac")
    venv.create(prefix, symlinks=True)
    (prefix / "absent.json").write_text(json.dumps(absent_names()))
    (prefix / "shared.json").write_text(json.dumps(["/usr", sys.prefix, sys.base_prefix]))
    (prefix / "in-flight").mkdir()
    (packages,) = prefix.glob("lib/*/site-packages")
    ours = "; ".join(f"site.addsitedir({folder!r})" for folder in site.getsitepackages())
    once = "sys.platform == 'darwin' or darwin.install()"
    (packages / "mac.pth").write_text(f"{IMITATION}\nimport darwin, site, sys; {once}; {ours}\n")
    return prefix


@pytest.fixture(autouse=True)
def mac(mac_prefix):
    """The imitated Python, which `crenel` and `Terminal` now run."""
    real, CRENEL[0] = CRENEL[0], str(mac_prefix / "bin/python")
    (faults := mac_prefix / "faults").write_text("")
    yield CRENEL[0]
    CRENEL[0] = real
    assert not faults.read_text(), faults.read_text()[:6000]


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "Users/someone").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def crenel_home(home, monkeypatch):
    """The platform's usual folder, with its space and its length."""
    for name in [*os.environ]:
        if name.lower().endswith("_proxy") or name.startswith(("CRENEL_", "XDG_")):
            monkeypatch.delenv(name)
    (support := home / "Library/Application Support").mkdir(parents=True)
    return support / "crenel"


@pytest.fixture
def workspace(home):
    (folder := home / "My Project").mkdir()
    return folder


@pytest.fixture
def colima(engine, relay_image, home, monkeypatch):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    endpoint = {"Host": f"unix://{engine.api._custom_adapter.socket_path}", "SkipTLSVerify": False}
    context = {"Name": "colima", "Metadata": {}, "Endpoints": {"docker": endpoint}}
    folder = home / ".docker/contexts/meta" / hashlib.sha256(b"colima").hexdigest()
    folder.mkdir(parents=True)
    (folder / "meta.json").write_text(json.dumps(context))
    (home / ".docker/config.json").write_text('{"currentContext": "colima"}')


@pytest.fixture
def backend(colima, skeleton_image):
    return [f"--image={skeleton_image}", "--mount=/usr:/usr:ro"]
