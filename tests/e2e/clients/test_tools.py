"""Everyday tools work in both sandboxes with no set-up, and all their requests are recorded."""

import json
import os
import pwd
import sys
from collections import Counter

import pytest

from support.backends import PYTHON_MOUNTS, need
from support.repositories import bare_repository, git, serve_git, serve_npm_package, serve_wheel


@pytest.fixture
def all_recorded(site, recorded):
    def check():
        served = Counter((request.method, site.url(request.path)) for request in site.requests)
        assert served
        assert served == Counter((entry["method"], entry["url"]) for entry in recorded("network"))

    return check


@pytest.mark.parametrize("prefix", ["", "env -i PATH=/usr/bin"], ids=["variables", "bare"])
def test_git_clones_and_pushes(sandboxed, site, tmp_path, all_recorded, prefix):
    need("git")
    serve_git(site, repository := bare_repository(tmp_path))
    result = sandboxed(
        f"""set -e; {prefix} git clone -q {site.url("/repo.git")}; cd repo; cat README
        head -c 5000000 /dev/urandom >big; git add big
        git -c user.name=A -c user.email=a@a.test commit -qm second
        {prefix} git push -qu origin main""",
        *site.allowed,
    )
    assert (result.stdout, result.returncode) == ("from the server\n", 0), result.stderr
    assert git("cat-file", "-s", "main:big", cwd=repository) == "5000000\n"
    all_recorded()


@pytest.mark.parametrize("tool", ["pip --disable-pip-version-check", "uv pip"], ids=["pip", "uv"])
def test_python_packages_install(sandboxed, site, all_recorded, tool):
    serve_wheel(site, "tiny")
    result = sandboxed(
        f"""{sys.executable} -m {tool} install --target here -i {site.url("/simple")} tiny &&
        cd here && {sys.executable} -c 'import tiny; print(tiny.VALUE)'""",
        *site.allowed,
        *PYTHON_MOUNTS,
    )
    assert result.stdout.endswith("42\n"), result.stderr
    all_recorded()


def test_npm_installs_a_scoped_package(sandboxed, site, all_recorded, node_mounts):
    serve_npm_package(site, "@scope/pkg")
    result = sandboxed(
        f"""npm install --prefix . --silent --no-audit --no-update-notifier \
        --registry {site.url()} @scope/pkg && node -p 'require("@scope/pkg")'""",
        *site.allowed,
        *node_mounts,
    )
    assert result.stdout == "42\n", result.stderr
    assert site.requests[0].path == "/@scope%2fpkg"
    all_recorded()


def test_git_over_ssh_needs_a_tcp_rule(sandboxed, ssh_server, tmp_path, crenel):
    repository, user = bare_repository(tmp_path), pwd.getpwuid(os.getuid()).pw_name
    script = f"""GIT_SSH_COMMAND='ssh -i key -o StrictHostKeyChecking=accept-new' \
        git ls-remote ssh://{user}@a.test:{ssh_server.port}{repository} main"""
    rule = f'net allow_tcp "a.test:{ssh_server.port}"'
    denied = sandboxed(script, "--add-host=a.test:127.0.0.1")
    assert denied.returncode and f"allow with: {rule}" in denied.stderr
    assert ssh_server.connections == 0
    allowed = sandboxed(script, "--add-host=a.test:127.0.0.1", "--rule", rule)
    assert allowed.stdout.endswith("refs/heads/main\n"), allowed.stderr
    entry = json.loads(crenel("trace", "--network", "--output=json").stdout)
    assert entry["url"] == f"tcp://a.test:{ssh_server.port}"
    assert min(entry["request_size"], entry["response_size"]) > 1000 and entry["duration_ms"] > 0
