"""A token serves a remote that is written for SSH."""

import pytest

from crenel.engine.credentials.git_over_https import url_rewrites
from crenel.engine.policy.policy import Policy
from crenel.engine.policy.rules import Rule, RuleTarget
from support.grants import SECRET, grant
from support.origins import Origin
from support.repositories import bare_repository, git, serve_git


def test_git_pushes_to_an_ssh_remote_with_the_token_alone(
    crenel, sandboxed, origin_authority, tmp_path, workspace
):
    repository = bare_repository(tmp_path)
    git("clone", "-q", repository, workspace)
    git("remote", "set-url", "origin", "git@github.com:repo.git", cwd=workspace)
    git("commit", "-q", "--allow-empty", "-m", "second", cwd=workspace)
    with Origin(origin_authority, "github.com") as server:
        serve_git(server, repository)

        def guarded(route):
            challenge = {"WWW-Authenticate": 'Basic realm="git"'}
            return lambda handler: (
                route(handler)
                if handler.headers["Authorization"]
                else handler.reply(b"", 401, challenge)
            )

        server.routes |= {path: guarded(route) for path, route in server.routes.items()}
        crenel("grant", "github", f"--host={server.destination}", input=SECRET)
        result = sandboxed(
            "git push -q && git ls-remote ssh://git@github.com/repo.git",
            *("--grant=github", "--add-host=github.com:127.0.0.1"),
        )
    assert result.returncode == 0, result.stderr
    assert git("log", "-1", "--format=%s", cwd=repository) == "second\n"
    assert git("remote", "get-url", "origin", cwd=workspace) == "git@github.com:repo.git\n"


@pytest.mark.parametrize(("allowed", "over_ssh"), [("a.test", ()), ("other.test", ("a.test",))])
def test_a_host_that_ssh_may_reach_keeps_its_addresses(allowed, over_ssh):
    policy = Policy().with_rules([Rule("allow_tcp", (RuleTarget(allowed, 22),))])
    config = url_rewrites([grant("a.test", "b.test", "*.c.test").grant], policy, over_ssh)
    assert '[url "https://b.test/"]' in config and "a.test" not in config and "*" not in config
