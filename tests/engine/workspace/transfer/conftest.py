import pytest

from support.transfer import Replicated


@pytest.fixture
def replicate(tmp_path):
    made = []

    def start(*arguments, **options):
        made.append(Replicated(tmp_path / f"pair{len(made)}", *arguments, **options))
        return made[-1]

    yield start
    for each in made:
        each.close()


@pytest.fixture
def pair(replicate):
    return replicate()
