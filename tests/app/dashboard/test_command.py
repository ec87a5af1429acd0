import pytest

from support.records import sample_run


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["lsit"], "`crenel list`"),
        (["aprove", "demo", "a.test"], "`crenel approve`"),
        (["rn", "--allow", "a.test", "--", "true"], "`crenel run`"),
        (["policy", "shw"], "Did you mean `crenel policy show`?"),
        (["policy"], "`crenel policy show` or `crenel policy check`"),
        (["claude"], "`crenel run -- claude"),
    ],
)
def test_a_mistyped_command_names_the_nearest(crenel, words, advice):
    result = crenel(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr


@pytest.mark.parametrize("words", [[], ["mine"]])
def test_without_a_terminal_it_says_what_works_instead(crenel, words):
    sample_run(name="mine")
    result = crenel(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs a terminal" in result.stderr
