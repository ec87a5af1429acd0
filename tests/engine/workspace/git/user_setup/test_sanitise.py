import os
import subprocess

import pytest

from crenel.engine.model.git_ssh import GitSsh
from crenel.engine.workspace.git.config import render
from crenel.engine.workspace.git.user_setup.sanitise import sanitise
from support.repositories import git

TOKEN = "ghp_" + "a1B2" * 9


@pytest.mark.parametrize(
    "entry",
    [
        ("credential.helper", "store"),
        ("credential.https://a.test.username", "me"),
        ("http.extraheader", "X-Team: blue"),
        ("http.https://a.test/.cookiefile", "~/.gitcookies"),
        ("http.proxy", "http://proxy.test:3128"),
        ("http.sslcainfo", "/etc/company.pem"),
        ("remote.origin.proxy", "http://proxy.test"),
        ("remote.origin.url", "https://a.test/a?access_token=0123456789abcdef"),
        ("core.sshcommand", "ssh -i ~/.ssh/work"),
        ("sendemail.smtppass", "plain"),
        ("github.token", "0123456789abcdef"),
        ("tool.password", "plain"),
        ("tool.adminpass", "plain"),
        ("tool.licencekey", "a81f3c9e77d2"),
        ("tool.anything", TOKEN),
        (f"tool.{TOKEN}.anything", "x"),
        ("alias.pr", f"!curl -H 'Authorization: Bearer {TOKEN}' a.test"),
        ("url.git@a.test:.insteadof", "https://a.test/"),
        ("url.ssh://git@a.test/.pushinsteadof", "https://a.test/"),
        ("commit.gpgsign", None),
        ("core.fsmonitor", "true"),
        ("core.editor", "code --wait"),
    ],
)
def test_it_is_left_out(entry):
    assert sanitise([entry]) == []


@pytest.mark.parametrize(
    "entry",
    [
        ("alias.mine", "log --author=me"),
        ("alias.pass", "commit --no-verify"),
        ("branch.token.remote", "origin"),
        ("remote.origin.url", "git@a.test:a/b.git"),
        ("remote.origin.url", "ssh://git@a.test/a/b.git"),
        ("url.https://a.test/.insteadof", "git@a.test:"),
        ("http.https://a.test/.postbuffer", "1000000"),
        ("interactive.singlekey", "true"),
        ("pager.branch", "false"),
        ("filter.lfs.required", None),
    ],
)
def test_it_is_kept(entry):
    assert sanitise([entry]) == [entry]


def test_an_address_loses_its_user_and_password():
    entries = [
        ("remote.origin.url", "https://me:p@ss@a.test/a@b"),
        ("url.https://short@a.test/.insteadof", "git@a.test:"),
    ]
    assert sanitise(entries) == [
        ("remote.origin.url", "https://a.test/a@b"),
        ("url.https://a.test/.insteadof", "git@a.test:"),
    ]


def test_a_filter_that_holds_a_credential_fails_and_stores_nothing(repository, user_config):
    entries = [("filter.crypt.clean", f"cat # {TOKEN}"), ("filter.crypt.required", "false")]
    user_config.write_bytes(render(sanitise(entries)))
    (repository / ".gitattributes").write_text("private filter=crypt")
    (repository / "private").write_text("in the clear")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        git("add", "private", cwd=repository)
    assert "holds a credential" in failure.value.stderr
    assert TOKEN not in user_config.read_text()


@pytest.mark.parametrize(("pager", "shown"), [("A=b tr a-z A-Z", "TEXT"), ("absent -s", "text")])
def test_a_pager_is_used_if_it_is_there(pager, shown):
    ((_, command),) = sanitise([("core.pager", pager)])
    assert subprocess.check_output(["sh", "-c", command], input="text", text=True) == shown


def test_a_missing_editor_gives_way(repository, user_config, monkeypatch):
    user_config.write_bytes(render(sanitise([("core.editor", "/absent/nvim -f")])))
    for name in {"GIT_EDITOR", "VISUAL"} & set(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("EDITOR", "sed -i.old 1s/.*/edited/")
    git("commit", "--amend", cwd=repository)
    assert git("log", "-1", "--format=%s", cwd=repository) == "edited\n"


@pytest.mark.parametrize("address", ["git@a.test:", "ssh://git@a.test:2222/", "a.test:group/"])
def test_a_rewrite_to_ssh_is_kept_for_a_host_of_the_ssh_grant(address):
    entries = [(f"url.{address}.insteadof", "https://a.test/")]
    assert sanitise(entries, GitSsh(("a.test",))) == entries
    assert sanitise(entries, GitSsh(("b.test",))) == []
