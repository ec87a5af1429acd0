import os
import shutil

import pytest

from crenel.engine.config.merge import merge
from crenel.engine.config.project_file import ProjectFile
from crenel.engine.model.project import Project
from crenel.engine.util.errors import CrenelError
from support.policies import lines, run_settings


@pytest.fixture
def team(workspace):
    (workspace / "agent.yaml").write_text("policy: use ./Rules/team.rules")
    (workspace / "Rules").mkdir()
    (workspace / "Rules/team.rules").write_text("net deny a.test\nuse ./more.rules\n")
    (workspace / "Rules/more.rules").write_text("# ours\nnet allow_http b.test\n")
    return workspace / "Rules"


def test_paths_start_from_the_file_that_names_them_and_each_file_counts_once(team, workspace):
    (team / "more.rules").write_text("use ../top.rules\nuse ./../top.rules\nuse base")
    (workspace / "top.rules").write_text('env A=1\nnote "Hi"\nfs deny .env\nnet deny c.test')
    settings = run_settings("--trust")
    denials = [(rule.text, rule.origin) for rule in settings.policy.rules if rule.action == "deny"]
    assert denials == [
        ('net deny "a.test"', "./Rules/team.rules:1"),
        ('net deny "c.test"', "./top.rules:4"),
    ]
    assert [rule.base for rule in settings.policy.fs_exec] == [workspace / ".env"]
    assert (settings.env["A"], settings.notes) == ("1", ("Hi",))
    assert settings.policy.fragments == ("base",)


def test_the_review_shows_every_line_and_a_change_needs_trust_again(team, workspace):
    run_settings("--trust")
    (team / "more.rules").write_text("env CLOUD_KEY\nfs allow_write ..")
    with pytest.raises(CrenelError, match="has changed") as raised:
        run_settings()
    assert str(raised.value).split("\n")[1:-1] == [
        "  policy      use ./Rules/team.rules",
        '  policy      | net deny "a.test"',
        "  policy      | use ./Rules/more.rules",
        "+ policy      | | env CLOUD_KEY (copied from your environment)",
        f'+ policy      | | fs allow_write ".." (at {workspace.parent})',
        '- policy      | | net allow_http "b.test"',
    ]


def test_a_turned_link_in_a_files_rule_needs_trust_again(team, workspace):
    (team / "more.rules").write_text("fs allow_read data")
    run_settings("--trust")
    (workspace / "data").symlink_to("/etc")
    assert not ProjectFile.read(workspace).is_trusted


def test_what_was_read_is_what_applies(team, workspace):
    file = ProjectFile.read(workspace)
    (team / "more.rules").write_text("net allow_http *")
    settings = merge(Project.at(workspace), [file.layer])
    assert lines(settings) == ['net deny "a.test"', 'net allow_http "b.test"']


def test_a_package_shares_its_repositorys_rules_under_one_hash(workspace, tmp_path, monkeypatch):
    (workspace / ".git").mkdir()
    (workspace / "api").mkdir()
    (workspace / "api/agent.yaml").write_text("policy: use ../team.rules")
    (workspace / "team.rules").write_text("net deny a.test")
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "clone") / "api")
    settings = run_settings(f"--trust={ProjectFile.read(workspace / 'api').digest}")
    assert [rule.origin for rule in settings.policy.rules] == ["../team.rules:1"]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfnet deny c.test\r\n\r\n",
        b"# old\rnet deny c.test\r",
        b"\tNET  deny\t'c.test'  # why",
        "# one line\u2028net allow_http *\nnet\xa0deny c.test".encode(),
    ],
)
def test_files_as_they_are_saved(team, content):
    (team / "team.rules").write_bytes(content)
    assert lines(run_settings("--trust")) == ['net deny "c.test"']


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\nnet alow a.test", "2: unknown action"),
        (b"\n# caf\xe9", "2: this is not UTF-8"),
        ("net deny a.test".encode("utf-16-le"), "1: .*UTF-8"),
        (b"use ./team.rules", "1: .*team.rules → ./Rules/more.rules → ./Rules/team.rules"),
        (b"use ./gone.rules", "1: cannot read .*No such file"),
        (b"use ./", "1: .*[Ii]s a directory"),
        (b"use ./pipe", "1: .*not a regular file"),
        (b"use ../../out.rules", "1: .*outside"),
        (b"use ./link.rules", "1: .*out.rules, outside"),
        (b"use ~/own.rules", "1: give the path from this file's folder"),
        (b"use other.rules", "1: .*use ./other.rules"),
    ],
)
def test_an_error_names_its_file_and_line(team, tmp_path, content, cause):
    (tmp_path / "out.rules").write_text("net deny a.test")
    (team / "link.rules").symlink_to(tmp_path / "out.rules")
    os.mkfifo(team / "pipe")
    (team / "more.rules").write_bytes(content)
    with pytest.raises(CrenelError, match=f"^./Rules/more.rules:{cause}"):
        run_settings("--trust")


@pytest.mark.parametrize(("count", "cause"), [(14, None), (20, "nest at most 16")])
def test_files_that_each_use_the_next_many_times(team, count, cause):
    (team / "team.rules").write_text("use ./0.rules")
    for number in range(count):
        (team / f"{number}.rules").write_text(f"use ./{number + 1}.rules\n" * 10)
    (team / f"{count}.rules").write_text("net deny a.test")
    if cause:
        with pytest.raises(CrenelError, match=cause):
            run_settings("--trust")
    else:
        assert lines(run_settings("--trust")) == ['net deny "a.test"']


@pytest.mark.parametrize(("count", "size"), [(70, 1), (3, 500_000)])
def test_too_much_is_refused(team, count, size):
    (team / "team.rules").write_text("".join(f"use ./{n}.rules\n" for n in range(count)))
    for number in range(count):
        (team / f"{number}.rules").write_text(("#" * 999 + "\n") * (size // 1000))
    with pytest.raises(CrenelError, match="at most 64 files of rules, of 1024 KB"):
        run_settings("--trust")


def test_a_flag_or_the_users_file_names_only_what_no_sandbox_writes(
    workspace, crenel_home, tmp_path
):
    (own := tmp_path / "own").mkdir()
    (own / "ci.rules").write_text("use ./more.rules\nuse ./ci.rules")
    (own / "more.rules").write_text("net deny a.test")
    (workspace / "team.rules").write_text("net allow_http *")
    (workspace / "link").symlink_to(own)
    assert lines(run_settings("--use", "../own/ci.rules")) == ['net deny "a.test"']
    for exposing in (
        ["--use", "./team.rules"],
        ["--use", "./link/ci.rules"],
        ["--use", own / "ci.rules", "-m", f"{own}:/own"],
        ["--use", own / "ci.rules", "--rule", f"fs allow_write {own}/more.rules"],
    ):
        with pytest.raises(CrenelError, match="a sandbox can change"):
            run_settings(*exposing)
    (crenel_home / "config.yaml").write_text(f"policy: use {own}/ci.rules")
    assert lines(run_settings()) == ['net deny "a.test"']
    Project.at(own).state.mkdir(parents=True)
    with pytest.raises(CrenelError, match=r"config\.yaml:1: a sandbox can change"):
        run_settings()


def test_a_link_that_is_turned_to_another_zones_file_is_a_change(workspace):
    (workspace / "narrow.rules").touch()
    (workspace / "wide.rules").write_text("net allow_http a.test")
    (link := workspace / "b.rules").symlink_to("narrow.rules")
    (workspace / "agent.yaml").write_text(
        "policy: use ./narrow.rules\nzones:\n  a: {image: a, policy: use ./wide.rules}\n"
        "  b: {image: b, policy: use ./b.rules}"
    )
    run_settings("--trust")
    link.unlink()
    link.symlink_to("wide.rules")
    assert not ProjectFile.read(workspace).is_trusted
