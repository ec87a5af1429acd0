"""In this folder, `backend` is Docker through the relay."""

import hashlib
import sys

import pytest

from support.backends import make_image
from support.distant_engine import DistantEngine, python_files


@pytest.fixture(scope="session")
def python_image(engine):
    """Stands in for the official image, which the tests do not pull."""
    digest = hashlib.sha256(f"{sys.base_prefix} {sys.version}".encode()).hexdigest()
    name = f"crenel-test-python-{digest[:12]}"
    if found := engine.images.list(name):
        return found[0].tags[0]
    python, files = python_files()
    return make_image(engine, name, files, {"bin/python3": str(python)}, ["ENV PATH=/bin"])


@pytest.fixture
def relay_image(python_image, crenel_home):
    crenel_home.mkdir(0o700, exist_ok=True)
    with (crenel_home / "config.yaml").open("a") as config:
        config.write(f"relay_image: {python_image}\n")


@pytest.fixture
def distant(engine, relay_image, monkeypatch):
    with DistantEngine(engine) as forwarder:
        monkeypatch.setenv("DOCKER_HOST", forwarder.url)
        yield forwarder


@pytest.fixture
def backend(distant, skeleton_image):
    return ["--backend=docker", f"--image={skeleton_image}", "--mount=/usr:/usr:ro"]
