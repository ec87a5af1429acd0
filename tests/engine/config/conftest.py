import pytest


@pytest.fixture(autouse=True)
def in_workspace(workspace, crenel_home, monkeypatch):
    (crenel_home / "fragments").mkdir(parents=True)
    monkeypatch.chdir(workspace)
