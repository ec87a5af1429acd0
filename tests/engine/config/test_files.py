import os

import pytest

from crenel.engine.config.options import OPTIONS
from crenel.engine.config.user import user_config
from crenel.engine.util.errors import CrenelError
from support.policies import http, lines, run_settings

PROJECT = """\
command: [make, "", 1.10, no]
unlisted: deny
fresh_home: yes
env:
  VERSION: 1.10
  COPIED:
ports: [8080:80]
add_hosts: {db.test: "::1"}
logs: {file_min_level: debug}
policy: |
  # ours

  net allow_http "a.test"
"""


@pytest.mark.parametrize(
    "content", [PROJECT, "\ufeff" + PROJECT.replace("\n", "\r\n"), f"---\n{PROJECT}...\n"]
)
def test_values_stay_as_they_were_typed(workspace, monkeypatch, content):
    monkeypatch.setenv("COPIED", "x")
    (workspace / "agent.yaml").write_bytes(content.encode())
    settings = run_settings("--trust")
    assert settings.command == ("make", "", "1.10", "no")
    assert settings.env == {"VERSION": "1.10", "COPIED": "x"}
    assert (settings.ports, settings.add_hosts) == (((8080, 80),), {"db.test": "::1"})
    assert (settings.fresh_home, settings.file_min_level) == (True, "debug")
    assert [rule.origin for rule in settings.policy.rules] == [
        f"agent.yaml:{13 + content.count('---')}"
    ]


def test_flags_win_over_the_project_and_that_over_the_user(workspace, crenel_home):
    (crenel_home / "config.yaml").write_text(
        "unlisted: allow\nask_timeout: 5\nname: user\nenv: [A=user, B=user, C=user]\n"
        "command: one 'two three'\npolicy: [net deny b.test]\n"
    )
    assert run_settings().command == ("one", "two three")
    (workspace / "agent.yaml").write_text(
        "unlisted: deny\nname: project\nenv: [B=project, C=project]\npolicy: net deny c.test\n"
    )
    settings = run_settings("--trust", "--name", "flag", "-e", "C=flag", "--allow", "b.test", "x")
    assert (settings.ask_timeout, settings.unlisted, settings.name) == (5, "deny", "flag")
    assert settings.env == {"A": "user", "B": "project", "C": "flag"}
    assert settings.command == ("x",)
    assert len(lines(settings)) == 3
    assert settings.policy.decide(http("b.test")).action == "deny"


def test_a_later_choice_of_sandbox_displaces_an_earlier_one(workspace, crenel_home):
    (crenel_home / "config.yaml").write_text("backend: bubblewrap")
    (workspace / "Dockerfile").write_text("FROM scratch")
    (workspace / "agent.yaml").write_text("dockerfile: Dockerfile")

    def choice(*flags):
        settings = run_settings("--trust", *flags)
        return settings.backend, settings.image, settings.dockerfile and settings.dockerfile.content

    assert choice() == (None, None, b"FROM scratch")
    assert choice("--image", "x") == (None, "x", None)
    assert choice("--backend", "bubblewrap") == ("bubblewrap", None, None)
    with pytest.raises(CrenelError, match="exclude one another"):
        choice("--backend", "bubblewrap", "--image", "x")


def test_the_users_own_keys(crenel_home):
    assert (user_config().signing_key, user_config().trusted_keys) == (None, ())
    (crenel_home / "config.yaml").write_text(
        "signing_key: mine.pem\ntrusted_keys: [sha256:00, ci.pub]\napprover: ask --quiet\n"
    )
    assert user_config().signing_key == run_settings().signing_key == crenel_home / "mine.pem"
    assert user_config().trusted_keys == ("sha256:00", str(crenel_home / "ci.pub"))
    assert run_settings().approver == ("ask", "--quiet")


@pytest.mark.parametrize("key", [key for key in OPTIONS if OPTIONS[key].user_only])
def test_a_project_cannot_set_the_users_keys(workspace, key):
    (workspace / "agent.yaml").write_text(f"{key}: x")
    with pytest.raises(CrenelError, match=f"only your own config.yaml may set {key}"):
        run_settings("--trust")


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"name: x\npolcy: y", ":2: unknown key 'polcy'. Did you mean policy"),
        (b"logs:\n  min_level: info", ":2: .*Did you mean logs.file_min_level"),
        (b"policy: net deny a.test\npolicy: net deny b.test", ":2: .*already set on line 1"),
        (b"policy: |\n  net deny a.test\n\n  net deny", ":4: this is not a rule"),
        (b"policy: |\n  exec deny git push", ":2: exec takes an action and one"),
        (b"policy: |\n  env A=1", ":2: this is not a rule"),
        (b"policy: >\n  net mute_hosts a.test\n  net deny b.test", ":1: YAML would join"),
        (b"policy:\n  net mute_hosts a.test\n  net deny b.test", ":1: YAML would join"),
        (b"policy: |\n\tnet deny a.test", ":2: .*not tabs"),
        (b"name: x\nimage:\xc2\xa0y\nports: []", ":2: .*no-break space"),
        (b"image: [a, b]", ":1: image takes one value"),
        (b"command: sh -c 'x", ":1: a quote is not closed"),
        (b'command: ["a\\0b"]', ":1: .*NUL"),
        (b'mounts: ["\\ud800:/x"]', ":1: .*not text"),
        (b'name: "\\UFFFFFFFF"', ":1: this is not valid YAML"),
        (b"- a", ":1: expected lines"),
        (b"name: [", ":1: this is not valid YAML"),
        (b"name: x\nimage: \x1b", ":2: this is not valid YAML"),
        (b"%YAML 9.9\n---\nname: x", ":1: this is not valid YAML"),
        (b"name: x\n---\nname: y", ":2: a second document"),
        (b"name: &a x\nimage: *a", ":2: aliases"),
        (b"name: !!python/name:os.system x", ":1: aliases and tags"),
        (b"name: x\nimage: caf\xe9", ":2: this is not UTF-8"),
        pytest.param(b"env: " + b"[" * 100_000, ":1: .*nested deeper", id="deep"),
        pytest.param(b"env:\n" + b"- a\n" * 50_000, ":.*at most 10000 values", id="wide"),
        pytest.param(b"#" * 2_000_000, " is larger than", id="large"),
    ],
)
def test_errors_name_the_line_and_the_cause(workspace, content, error):
    (workspace / "agent.yaml").write_bytes(content)
    with pytest.raises(CrenelError, match=f"agent.yaml{error}"):
        run_settings("--trust")


@pytest.mark.parametrize("create", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_a_file_that_is_none_is_refused_at_once(workspace, create):
    create(workspace / "agent.yaml")
    with pytest.raises(CrenelError, match=r"not a regular file|cannot read"):
        run_settings("--trust")


@pytest.mark.parametrize(
    "content",
    [
        "kind: other\nname: x\n",
        "name: x\r\nmodel: &m y\r\ntools: [*m]\r\ninstructions: z\r\nmemory: {}\r\n",
        "apiVersion: v1\nspec:\n  {{- include x }}\n---\nkind: Agent\n",
    ],
)
def test_another_tools_file_is_passed_over_with_one_line(workspace, capsys, content):
    (workspace / "agent.yaml").write_text(content)
    assert run_settings().name is None
    (line,) = capsys.readouterr().err.splitlines()
    assert "another tool's" in line


@pytest.mark.parametrize(
    "content",
    [
        *("nmae: x", "Policy: x", "allow: [a.test]", "version: 1\nimage: x"),
        *("network: |\n  net deny a.test", "a: 1\nb: 2\nc: 3\nunlistd: deny"),
    ],
)
def test_a_file_that_may_be_mistyped_is_an_error_until_there_is_a_crenel_yaml(workspace, content):
    (workspace / "agent.yaml").write_text(content)
    with pytest.raises(CrenelError, match=r"(?s)unknown key.*add a crenel\.yaml"):
        run_settings("--trust")
    (workspace / "crenel.yaml").write_text("policy: net deny b.test")
    assert [rule.origin for rule in run_settings("--trust").policy.rules] == ["crenel.yaml:1"]


def test_a_crenel_yaml_is_never_passed_over(workspace):
    (workspace / "crenel.yaml").write_text("kind: other")
    with pytest.raises(CrenelError, match=r"crenel\.yaml:1: unknown key"):
        run_settings("--trust")


def test_init_leaves_another_tools_file_alone(workspace, crenel):
    (workspace / "agent.yaml").write_text("kind: other")
    assert "wrote and trusted crenel.yaml" in crenel("init").stderr
    assert (workspace / "agent.yaml").read_text() == "kind: other"
    assert run_settings().command == ("bash",)
    assert "crenel.yaml is already here" in crenel("init").stderr


@pytest.mark.parametrize(
    "name", ["👩\u200d💻 fix", "می\u200cروم", "🏴\U000e0067\U000e007f", "\U0001fae9"]
)
def test_a_name_may_hold_joiners_and_new_emoji(name):
    assert run_settings("--name", name).name == name


@pytest.mark.parametrize("name", ["\u200d", "a\u202eb", "a\x1b"])
def test_a_name_that_is_invisible_or_holds_controls_is_refused(name):
    with pytest.raises(CrenelError, match="printable"):
        run_settings("--name", name)
