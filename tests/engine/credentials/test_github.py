import json

import pytest

from crenel.engine.credentials import store
from support.backends import need
from support.grants import SECRET
from support.policies import http, run_settings


def test_gh_finds_its_token_on_an_enterprise_server(crenel, bubblewrap, site, monkeypatch):
    need("gh")
    site.routes["/api/v3/user"] = lambda handler: handler.reply(json.dumps({"id": 7}).encode())
    monkeypatch.setenv("GH_TOKEN", "the-token-for-github-com")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", SECRET)
    crenel("grant", "github", f"--host={site.destination}")
    result = crenel("run", *bubblewrap, *site.known, "--grant=github", "--", "gh", "api", "user")
    assert result.returncode == 0, result.stderr
    assert site.requests[0].headers["Authorization"] == f"token {SECRET}"


def test_a_tenant_of_ghe_com_has_its_api_and_none_of_github_coms_hosts(crenel):
    crenel("grant", "github", "--host=acme.ghe.com", input=SECRET)
    settings = run_settings("--grant", "github")
    assert settings.grants[0].host_names == ["acme.ghe.com", "api.acme.ghe.com"]
    assert settings.env["GH_HOST"] == "acme.ghe.com" and len(settings.policy.rules) == 2


@pytest.mark.parametrize(
    ("host", "method", "action"),
    [
        ("github-cloud.githubusercontent.com", "GET", "allow"),
        ("github-cloud.s3.amazonaws.com", "PUT", "allow"),
        ("results-receiver.actions.githubusercontent.com", "GET", "allow"),
        ("productionresultssa7.blob.core.windows.net", "GET", "allow"),
        ("productionresultssa7.blob.core.windows.net", "PUT", "unlisted"),
        ("stranger.blob.core.windows.net", "GET", "unlisted"),
    ],
)
def test_lfs_and_logs_are_allowed_and_never_get_the_token(host, method, action):
    store.file_of("github").parent.mkdir(parents=True)
    store.file_of("github").write_text(
        """{"format": 1, "hosts": ["github.com:443"], "variables": ["GH_TOKEN"], "granted_at": "",
        "header": "Authorization", "placeholder": "crenel_placeholder_a", "secret": "12345678"}"""
    )
    settings = run_settings("--grant", "github")
    assert settings.policy.decide(http(host, "/", method)).action == action
    assert not settings.grants[0].ports_at(host) and "GH_HOST" not in settings.env
