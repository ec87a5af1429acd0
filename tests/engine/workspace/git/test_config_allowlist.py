import pytest

from crenel.engine.workspace.git.config import HostGit, render
from crenel.engine.workspace.git.config_allowlist import is_allowed, is_tracking


@pytest.mark.parametrize(
    "entry",
    [
        ("remote.fork.url", "https://a.test:8443/a/b.git"),
        ("remote.fork.url", "ssh://git@a.test/~a/b"),
        ("remote.fork.url", "git@a.test:a/b.git"),
        ("submodule.a.url", "git://[::1]/a"),
        ("submodule.a.update", "rebase"),
        ("branch.a/b.remote", "origin"),
        ("branch.a/b.merge", "refs/heads/a/b"),
    ],
)
def test_an_upstream_or_a_network_address_may_come_back(entry):
    assert is_tracking(*entry)
    assert is_allowed(*entry)


@pytest.mark.parametrize(
    "entry",
    [
        ("remote.fork.url", "../a"),
        ("remote.fork.url", "file:///outside/a"),
        ("branch.main.remote", "../a"),
        ("commit.gpgsign", "false"),
        ("user.email", "a@a.test"),
        ("user.signingkey", "ABCD1234"),
        ("gpg.format", "ssh"),
        ("core.hookspath", "/dev/null"),
        ("alias.st", "status -sb"),
        ("alias.lg", "log --graph --pretty=format:'%h %s' --abbrev-commit"),
        ("filter.lfs.process", "git-lfs filter-process"),
    ],
)
def test_a_new_repository_may_have_more_than_comes_back(entry):
    assert is_allowed(*entry)
    assert not is_tracking(*entry)


@pytest.mark.parametrize(
    "entry",
    [
        ("remote.fork.url", "ext::sh"),
        ("remote.fork.url", "helper://a.test/a"),
        ("remote.fork.url", "ssh://-oProxyCommand=x/a"),
        ("remote.fork.url", "a.test:-x"),
        ("remote.fork.url", "https://a.test/a\nb"),
        ("remote.fork.url", None),
        ("remote.fork.uploadpack", "x"),
        ("remote.fork.url.vcs", "x"),
        ("branch.main.remote", "ext::sh"),
        ("branch.main.mergeoptions", "-s x"),
        ("submodule.a.update", "!x"),
        ("url.ext::x.insteadof", "https://"),
        ("alias.st", "!x"),
        ("alias.st", "-c core.pager=x log"),
        ("alias.st", "log --output=x"),
        ("alias.st", "log --format='a' --output='x'"),
        ("alias.st", "commit -F /x"),
        ("alias.st", "rebase --continue"),
        ("core.worktree", "/"),
        ("include.path", "x"),
        ("credential.helper", "x"),
        ("filter.a.clean", "x"),
        ("filter.lfs.clean", "x"),
        ("hook.a.command", "x"),
        ("not.yet.invented", "x"),
    ],
)
def test_whatever_could_start_a_program_is_refused(entry):
    assert not is_allowed(*entry)
    assert not is_tracking(*entry)


def test_git_reads_back_what_is_rendered(workspace):
    entries = [
        ('branch.a."b\\.c.description', ' x\n"y" \\ # \t\udcff '),
        ("a.b", None),
        ("a.c", ""),
    ]
    assert HostGit(workspace).parse(render(entries)) == entries
