"""Guards through a share that ignores case, as a Mac's does."""
# ruff: noqa: F401, F811

import pytest

from support.caseless import workspace
from support.repositories import git
from tests.engine.sandbox.test_case_aliases import (
    test_a_denied_file_is_kept_under_every_spelling,
    test_a_denied_folder_is_kept_under_every_spelling,
    test_the_real_git_directory_is_never_written,
)

pytestmark = pytest.mark.timeout(600)
by_path = pytest.mark.parametrize("share", ["9p", "mirrored"])


@by_path
def test_a_folder_with_an_identity_for_each_spelling_stops_the_run(sandboxed, workspace):
    (workspace / "keys").mkdir()
    result = sandboxed("echo ran", "--rule=fs deny keys")
    assert (result.returncode, result.stdout) == (125, "")
    assert f"{workspace}/keys cannot be protected" in result.stderr


@by_path
def test_no_spelling_leads_round_the_private_git_directory(sandboxed, workspace):
    git("init", "-q", workspace)
    result = sandboxed(r"printf '[core]\nfsmonitor = false\n' >>.GIT/config; echo ran")
    assert result.stdout == "ran\n", result.stderr
    assert "fsmonitor" not in (workspace / ".git/config").read_text()
