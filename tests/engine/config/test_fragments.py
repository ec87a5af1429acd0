from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from crenel.engine.config.remembered_rules import RememberedRules
from crenel.engine.model.project import Project
from crenel.engine.util.errors import CrenelError
from support.policies import http, lines, run_settings


@pytest.mark.parametrize(
    ("agent", "model", "background"),
    [
        ("claude", "api.anthropic.com", "raw.githubusercontent.com"),
        ("codex", "api.openai.com", "api.github.com"),
        ("gemini", "generativelanguage.googleapis.com", "play.googleapis.com"),
    ],
)
def test_an_agent_reaches_its_model_and_little_else(agent, model, background):
    settings = run_settings("--use", f"agents/{agent}")
    assert settings.policy.decide(http(model, method="POST")).action == "allow"
    assert settings.policy.decide(http(background)).action == "mute"
    widened = run_settings("--use", f"agents/{agent}", "--allow", background)
    assert widened.policy.decide(http(background)).action == "allow"


@pytest.mark.parametrize("host", ["browser-intake-us5-datadoghq.com", "mcp-proxy.anthropic.com"])
def test_claude_codes_error_reports_and_connectors_raise_no_question(host):
    policy = run_settings("--use", "agents/claude").policy
    assert policy.decide(http(host, method="POST")).action == "mute"


def test_base_allows_nothing():
    assert {rule.action for rule in run_settings("--use", "base").policy.rules} == {"mute_hosts"}


def test_the_users_fragments_nest_and_count_once(crenel_home):
    folder = crenel_home / "fragments"
    text = "\ufeffuse other\r\nenv 'A=1 2'\r\nenv B=1\r\nnote \"Hello\"\r\nnet deny a.test\r\n"
    (folder / "work.rules").write_bytes(text.encode())
    (folder / "other.rules").write_text("use work\nnet deny b.test")
    settings = run_settings("-e", "B=2", "--use", "work", "--use", "other")
    assert settings.policy.fragments == ("work", "other")
    assert [rule.origin for rule in settings.policy.rules] == [
        f"{folder}/other.rules:2",
        f"{folder}/work.rules:5",
    ]
    assert (settings.env, settings.notes) == ({"A": "1 2", "B": "2"}, ("Hello",))


def test_the_users_fragment_replaces_a_built_in_one(crenel_home):
    (crenel_home / "fragments/github.rules").write_text("net allow_http git.a.test")
    assert lines(run_settings("--use", "github")) == ['net allow_http "git.a.test"']


@pytest.mark.parametrize(
    ("text", "cause"),
    [("note two words", "in quotes"), ("use nothing", "unknown fragment"), ("net", "not a rule")],
)
def test_an_error_in_a_fragment_names_its_line(crenel_home, text, cause):
    (crenel_home / "fragments/work.rules").write_text(f"# ours\n{text}")
    with pytest.raises(CrenelError, match=f"work.rules:2: .*{cause}"):
        run_settings("--use", "work")


def test_remembered_answers_reach_later_runs_of_the_project_alone(workspace, tmp_path):
    remembered = RememberedRules(Project.at(workspace))
    remembered.add("net allow_http A.test")
    remembered.add('net allow_http "a.test"')
    assert [(rule.text, rule.origin) for rule in run_settings().policy.rules] == [
        ('net allow_http "a.test"', "remembered")
    ]
    assert RememberedRules(Project.at(tmp_path)).rules() == list(workspace.iterdir()) == []
    assert remembered.forget("net allow_http 'a.test.'")
    assert not remembered.forget("net allow_http a.test")
    assert lines(run_settings()) == []


def test_answers_given_at_once_are_all_kept(workspace):
    remembered = RememberedRules(Project.at(workspace))
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        list(pool.map(remembered.add, [f"net deny h{n}.test" for n in range(60)]))
    assert len(remembered.rules()) == 60
