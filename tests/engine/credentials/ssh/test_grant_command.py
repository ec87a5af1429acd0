"""`crenel grant ssh`, with a real ssh-agent and the real ssh's reading of a configuration."""

import json
import os
import subprocess
import sys

import pytest

from crenel.engine.credentials import store
from crenel.engine.credentials.ssh import grant as stored
from support.grants import SECRET, grant


def test_it_is_listed_granted_again_and_revoked(crenel, ssh_user):
    server = ssh_user.server("a.test")
    ssh_user.grant(f"--host={server.destination}")
    assert ssh_user.grant("--sign").returncode == 0
    listed = json.loads(crenel("grants", "--output=json").stdout)
    assert listed["hosts"] == [server.destination]
    assert listed["signing_key"] == ssh_user.ssh_add("-l").split()[1]
    ssh_user.grant()
    assert f"{server.destination},(signs commits)" in crenel("grants").stdout
    ssh_user.grant("--no-sign")
    assert stored.load().signing_key is None
    store.ssh_file().write_text('{"format": 1, "hosts": [{}]}')
    assert "is damaged" in crenel("grants").stderr
    assert [crenel("revoke", "ssh").returncode != 0 for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "say where your keys may log in"),
        (("--host=new.test:2222",), "no key for [new.test]:2222"),
        (("--host=*.a.test",), "by its name alone"),
        (("--host=-oProxyCommand",), "by its name alone"),
        (("--sign", "--env=A"), "no --env"),
    ],
)
def test_bad_input_is_explained(ssh_user, arguments, message):
    assert message in ssh_user.grant(*arguments).stderr and not stored.find()


def test_the_agent_may_be_named_by_the_configuration_and_must_be_there(ssh_user, monkeypatch):
    host, path = f"--host={ssh_user.server('a.test').destination}", os.environ["SSH_AUTH_SOCK"]
    monkeypatch.delenv("SSH_AUTH_SOCK")
    assert "$SSH_AUTH_SOCK is not set" in ssh_user.grant(host).stderr
    ssh_user.append(ssh_user.config, f"IdentityAgent {path}")
    assert ssh_user.grant(host).returncode == 0 and stored.load().agent == path
    ssh_user.agent.kill()
    ssh_user.agent.wait()
    assert "no ssh-agent answers" in ssh_user.grant(host).stderr


def test_a_token_that_was_named_ssh_stays_one(crenel):
    grant("a.test", name="ssh")
    assert crenel("grant", "ssh", "--no-keyring", input=SECRET[::-1]).returncode == 0
    assert store.unlock("ssh", attended=False)[1] == SECRET[::-1]


def test_a_run_without_it_loads_none_of_it():
    modules = "crenel.engine.supervisor.supervisor, crenel.engine.config.apply_grants"
    code = f"import sys, crenel.app.commands.run, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-c", code], text=True)
    assert "credentials.ssh" not in loaded and "ssh_agent" not in loaded
