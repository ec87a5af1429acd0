"""In this folder, `backend` is Docker through the relay."""

import pytest

from support.distant_engine import DistantEngine


@pytest.fixture
def distant(engine, relay_image, monkeypatch):
    with DistantEngine(engine) as forwarder:
        monkeypatch.setenv("DOCKER_HOST", forwarder.url)
        yield forwarder


@pytest.fixture
def backend(distant, skeleton_image):
    return ["--backend=docker", f"--image={skeleton_image}", "--mount=/usr:/usr:ro"]
