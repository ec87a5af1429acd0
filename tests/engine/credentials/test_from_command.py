"""Grants whose secret a command prints. The commands are real scripts."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from crenel.engine.credentials import runtime_secrets, secret_command, store
from crenel.engine.credentials.grant import SecretCommand
from crenel.engine.credentials.runtime_secrets import Credential
from support.fixtures import CRENEL, eventually
from support.grants import PLACEHOLDER, SECRET, files_holding, grant
from support.proxying import net  # noqa: F401

BEARER = ("-H", f"Authorization: Bearer {PLACEHOLDER}")
ACME = ("grant", "acme", "--host=a.test")


class Vault:
    """A script that prints a new secret each time: the first ends in 1."""

    def __init__(self, folder):
        folder.mkdir()
        self.path, self._count = folder / "vault", folder / "count"
        self.does(f"echo {SECRET}$(($(wc -l <{self._count})))")

    def does(self, script):
        self.path.write_text(f"#!/bin/sh\necho >>{self._count}\n{script}\n")
        self.path.chmod(0o755)

    @property
    def runs(self):
        return len(self._count.read_text()) if self._count.exists() else 0


@pytest.fixture
def vault(tmp_path):
    return Vault(tmp_path / "tools")


@pytest.fixture
def origin(net):  # noqa: F811
    return net.origin()


@pytest.fixture
def credential(origin, vault):
    wanted = replace(grant(origin.destination).grant, source=SecretCommand((str(vault.path),)))
    saved = store.save(wanted, "", use_keyring=False, attended=False)
    return Credential.unlock(saved, attended=False)


@pytest.fixture
def served(net, origin, credential):  # noqa: F811
    return net.proxy(origin, credentials=[credential])


def accept_only(origin, secret):
    def route(handler):
        is_good = handler.headers["Authorization"] == f"Bearer {secret}"
        handler.reply(handler.received.body or b"in", 200 if is_good else 401)

    origin.routes["/"] = route


def expire(credential):
    credential.held = credential.held._replace(due=0)


def test_a_run_takes_the_secret_anew_and_nothing_stores_any(
    crenel, bubblewrap, site, vault, keyring, crenel_home
):
    site.routes["/old"] = lambda handler: handler.reply(f"{SECRET}2 {SECRET}3".encode())
    options = f"--host={site.destination}", f"--from-command={vault.path}", "--refresh=1s"
    assert "no secret is stored" in crenel("grant", "acme", *options).stderr
    curl = 'curl -sS -H "Authorization: Bearer $ACME_TOKEN"'
    script = f"sleep 1; {curl} {site.url('/headers')}; curl -sS {site.url('/old')}"
    result = crenel("run", *bubblewrap, *site.known, "--grant=acme", "--", "sh", "-c", script)
    assert site.requests[0].headers["Authorization"] == f"Bearer {SECRET}3", result.stderr
    assert result.stdout.endswith(" ".join(["*" * 25] * 2)) and SECRET not in result.stdout
    assert not files_holding(crenel_home, SECRET) and not keyring()


@pytest.mark.parametrize("options", [(), ("-d", "a body")], ids=["GET", "POST"])
def test_a_401_gets_a_new_secret_and_the_request_is_sent_again(served, origin, vault, options):
    accept_only(origin, f"{SECRET}2")
    clients = [served.start_curl("-f", *BEARER, *options, origin.url()) for _ in range(5)]
    assert {client.communicate()[0] for client in clients} == {b"a body" if options else b"in"}
    assert vault.runs == 2
    assert [entry["status"] for entry in served.network(5)] == [200] * 5


def test_a_server_that_refuses_everything_does_not_run_the_command_each_time(
    served, origin, vault, monkeypatch
):
    monkeypatch.setattr(runtime_secrets, "PAUSE", 600)
    accept_only(origin, "none")
    result = served.curl("-w%{http_code}", *BEARER, *[origin.url()] * 3)
    assert (result.stdout, vault.runs, len(origin.requests)) == (b"in401" * 3, 2, 4)


def test_a_body_too_large_to_keep_gets_the_401_and_the_next_request_passes(served, origin):
    accept_only(origin, f"{SECRET}2")
    post = ("-w%{http_code}", "-o/dev/null", *BEARER, "--data-binary", "@-", origin.url())
    assert [served.curl(*post, input=bytes(3 << 20)).stdout for _ in "12"] == [b"401", b"200"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (f"echo {SECRET}x >&2; echo {SECRET}x; exit 3", "vault exited with 3"),
        (f"echo Sign in as {SECRET}x", "printed something else than a secret"),
        (f"yes {SECRET}x", "printed more than"),
        ("read _ </dev/tty || exit 4", "vault exited with 4"),
    ],
    ids=["fails", "rubbish", "endless", "prompts"],
)
def test_a_command_that_gives_no_secret_denies_and_is_never_quoted(
    served, origin, vault, credential, crenel_home, monkeypatch, script, reason
):
    monkeypatch.setattr(runtime_secrets, "PAUSE", 600)
    vault.does(script)
    expire(credential)
    output = served.curl(*BEARER, origin.url(), origin.url()).stdout.decode()
    assert output.count(reason) == 2 and SECRET not in output
    assert (vault.runs, origin.requests) == (2, [])
    assert len(served.events("net.credential_unresolved")) == 2
    assert not files_holding(crenel_home, SECRET[:10], "[REDACTED]x")
    monkeypatch.setattr(runtime_secrets, "PAUSE", 0)
    vault.does(f"echo {SECRET}")
    assert served.curl(*BEARER, origin.url()).stdout == b"hello"


def is_alive(pid_file):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{int(pid_file.read_text())}/stat").read_text().split()[2] != "Z"
    return False


@pytest.mark.parametrize("until", ["the timeout", "the run's end"])
def test_a_command_that_hangs_is_ended_with_its_children(
    served, origin, vault, credential, tmp_path, monkeypatch, until
):
    pid = tmp_path / "pid"
    vault.does(f"sleep 600 & echo $! >{pid}.new; mv {pid}.new {pid}; wait")
    monkeypatch.setattr(secret_command, "TIMEOUT", 2 if until == "the timeout" else 600)
    expire(credential)
    client = served.start_curl(*BEARER, origin.url())
    eventually(pid.exists)
    assert served.curl(origin.url()).stdout == b"hello"
    if until == "the run's end":
        served.call(served.proxy.close)
    assert (b"did not finish in 2 s" in client.communicate()[0]) == (until == "the timeout")
    eventually(lambda: not is_alive(pid))


def test_an_agent_that_the_command_leaves_behind_is_not_waited_for(vault, tmp_path):
    vault.does(f"sleep 600 & echo $! >{tmp_path}/pid; echo {SECRET}")
    assert runtime_secrets.fetch(SecretCommand((str(vault.path),)), []).value == SECRET
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


def test_the_command_may_prompt_before_the_run_starts(bubblewrap, vault, workspace, crenel):
    crenel(*ACME, f"--from-command={vault.path}")
    vault.does(f'printf Password: >&2; read word </dev/tty; [ "$word" = open ] && echo {SECRET}')
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [*CRENEL, "run", *bubblewrap, "--grant=acme", "--", "printenv", "ACME_TOKEN"]
    with subprocess.Popen([sys.executable, "-c", login, *command], stdin=theirs, cwd=workspace):
        os.close(theirs)
        shown = b""
        while b"Password:" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"open\n")
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert PLACEHOLDER.encode() in shown and SECRET.encode() not in shown


@pytest.mark.parametrize(
    "command", ["{0}/vault", "vault", "sh {0}/vault", "sh -c '$PLACE/vault'", "sh -c '~/vault'"]
)
def test_nothing_is_run_from_a_place_that_the_runs_sandbox_can_write(
    crenel, bubblewrap, vault, monkeypatch, command
):
    folder = vault.path.parent
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("PLACE", str(folder))
    if "~" in command:
        monkeypatch.setenv("HOME", str(folder.parent))
        command = command.replace("~", "~/tools")
    option = f"--from-command={command.format(folder)}"
    assert "workspace" in crenel(*ACME, option, cwd=folder).stderr
    assert (crenel(*ACME, option).returncode, vault.runs) == (0, 1)
    result = crenel("run", *bubblewrap, "--grant=acme", "--", "echo", "ran", cwd=folder)
    assert (result.returncode, result.stdout, vault.runs) == (125, "", 1)
    assert "the grant acme cannot be opened" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([f"--from-command=echo {SECRET}"], "holds the secret itself"),
        ([f"--from-command={SECRET}"], "not found"),
        ([f"--from-command=echo '{SECRET}"], "cannot be read"),
        (["--from-command=pass show x | head -1"], "no shell"),
        (["--from-command=true", "--refresh=0s"], "at least 1s"),
        (["--refresh=1h"], "needs --from-command"),
    ],
    ids=range(6),
)
def test_bad_input_is_refused_and_never_quoted(crenel, options, message):
    result = crenel(*ACME, *options)
    assert result.returncode == 2 and message in result.stderr
    assert SECRET not in result.stderr and not store.names()


def test_granting_again_keeps_the_command_unless_a_secret_is_piped(crenel, vault):
    crenel(*ACME, f"--from-command={vault.path}", "--refresh=1h")
    crenel("grant", "acme", "--header=X-Key")
    listed = json.loads(crenel("grants", "--output=json").stdout)
    assert listed["source"] == {"words": [str(vault.path)], "refresh": 3600}
    assert Credential.unlock(store.load("acme"), attended=False).held.due > time.time()
    crenel("grant", "acme", input=SECRET)
    assert Credential.unlock(store.load("acme"), attended=False).secret == SECRET
