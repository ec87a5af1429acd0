"""What every command shares."""


def test_a_usage_error_repeats_no_password(crenel):
    result = crenel("list", "--postgress", "postgresql://me:hunter2@db.test/audit")
    assert result.returncode == 2
    assert "--postgress" in result.stderr and "hunter2" not in result.stderr
