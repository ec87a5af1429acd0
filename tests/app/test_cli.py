"""What every command shares."""

import pytest


@pytest.mark.parametrize(
    "words", [["list", "--postgress"], ["logs"], ["audit", "search", "--run"]], ids=" ".join
)
def test_an_error_repeats_no_password(crenel, words):
    result = crenel(*words, "postgresql://me:hunter2@db.test/audit")
    assert result.returncode == 2
    assert "db.test" in result.stderr and "hunter2" not in result.stderr


def test_a_relative_home_is_taken_from_the_current_folder(
    crenel, bubblewrap, tmp_path, monkeypatch
):
    monkeypatch.setenv("CRENEL_HOME", "../relative")
    assert crenel("run", *bubblewrap, "true").returncode == 0
    assert len(list(tmp_path.glob("relative/runs/run_*"))) == 1
