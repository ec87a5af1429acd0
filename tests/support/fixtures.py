"""Fixtures that the whole suite shares."""

import subprocess
import sys

import pytest

CRENEL = [sys.executable, "-I", "-m", "crenel.app"]


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def crenel(workspace):
    """Runs the real command line in the workspace, with no terminal."""

    def run(*arguments, **options):
        defaults = {"cwd": workspace, "text": True, "timeout": 120}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        command = [*CRENEL, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, **defaults | options)

    return run
