import pytest


@pytest.fixture
def events(recorded):
    """The data of each event of the only run that has the given name."""
    return lambda name: [each["data"] for each in recorded("events") if each["event"] == name]


@pytest.fixture
def configure(crenel_home):
    def add(text):
        crenel_home.mkdir(0o700, exist_ok=True)
        with (crenel_home / "config.yaml").open("a") as config:
            config.write(f"{text}\n")

    return add
