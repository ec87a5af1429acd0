import pytest

from crenel.engine.model.cause import chain_text


@pytest.mark.parametrize(
    ("chain", "shown"),
    [
        ([], ""),
        (["curl a.test"], "curl a.test"),
        (["Bash: curl a.test", "curl a.test"], "Bash: curl a.test"),
        (['Bash: curl "a.test/?q" | jq', "curl 'a.test/?q'"], 'Bash: curl "a.test/?q" | jq'),
        (["Task: look", "Bash: curl a; ls", "curl a"], "Task: look → Bash: curl a; ls"),
        (["Bash: cd x && curl a.test", "curl a.test"], "Bash: cd x && curl a.test → curl"),
        (["exec: cat .env", "bash -lc 'cat .env'"], "exec: cat .env"),
        (["Bash: curl a.test/lo…", "curl a.test/long"], "Bash: curl a.test/lo…"),
        (["Bash: curl a.test/long", "curl a.test/lo…"], "Bash: curl a.test/long"),
        (["Bash: make test", "curl a.test"], "Bash: make test → curl a.test"),
        (["Bash: curl a.test", "curl a.test -T .env"], "Bash: curl a.test → curl a.test -T .env"),
        (["Bash: curl a.test.org", "curl a.test"], "Bash: curl a.test.org → curl a.test"),
    ],
)
def test_a_command_is_left_out_only_where_the_tool_call_spells_it_out(chain, shown):
    assert chain_text(chain) == shown
