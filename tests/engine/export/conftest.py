import os

import pytest

from support.collector import collector  # noqa: F401
from support.homes import Home
from support.postgres import database, postgres  # noqa: F401


@pytest.fixture(autouse=True)
def no_service_of_the_machine(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OTEL_", "PG")):
            monkeypatch.delenv(name)


@pytest.fixture
def new_home(tmp_path):
    homes = []

    def make(**export):
        homes.append(Home(tmp_path / f"machine-{len(homes)}", **export))
        return homes[-1]

    yield make
    for home in homes:
        home.crenel("stop", "--all")
        home.close()
