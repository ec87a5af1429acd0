"""Git's tests, collected again here to run on the imitation of macOS."""
# ruff: noqa: F401

import pytest

from support.host_git import originals, repository, submodule, upstream, user_config
from tests.engine.workspace.checkpoints.test_checkpoints import (
    test_a_short_commands_changes_are_recorded_and_undone,
)
from tests.engine.workspace.git.test_everyday import (
    during_run,
    succeeds,
    test_commits_pass_both_ways_and_the_users_settings_stay,
    test_history_survives_its_removal_and_undo_brings_back_the_rest,
    test_work_in_a_submodule_from_above,
)


@pytest.fixture(autouse=True)
def same_state(crenel_home, monkeypatch):
    """Lets the test's own process, which is no Mac, find the runs."""
    monkeypatch.setenv("XDG_STATE_HOME", str(crenel_home.parent))
