import json
import os
import pty
import subprocess

import pytest

from crenel.engine.credentials import store, system_keyring
from crenel.engine.util.errors import CrenelError
from support.fixtures import CRENEL
from support.grants import SECRET, files_holding

ACME = ("grant", "acme", "--host=a.test")


def listed(crenel):
    return [json.loads(line) for line in crenel("grants", "--output=json").stdout.splitlines()]


def secret_of(name):
    return store.unlock(name, attended=False)[1]


def test_the_keyring_holds_the_secret_until_it_is_replaced_or_revoked(crenel, keyring, crenel_home):
    results = [crenel(*ACME, "--env=KEY", "--header=X-Key", input=f"{SECRET}\n"), crenel("grants")]
    assert list(keyring().values()) == [SECRET] == [secret_of("acme")]
    assert not files_holding(crenel_home, SECRET)
    assert "keyring" in results[1].stdout
    assert not any(SECRET in result.stdout + result.stderr for result in results)
    crenel("grant", "acme", input="the-second-secret")
    assert list(keyring().values()) == ["the-second-secret"]
    [kept] = listed(crenel)
    assert (kept["hosts"], kept["variables"], kept["header"]) == (["a.test:443"], ["KEY"], "X-Key")
    assert crenel("revoke", "acme").returncode == 0
    assert (keyring(), listed(crenel)) == ({}, [])
    assert "not granted" in crenel("revoke", "acme").stderr


@pytest.mark.parametrize("backend", ["fail", "null"])
def test_without_a_keyring_a_private_file_holds_it(crenel, crenel_home, monkeypatch, backend):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", f"keyring.backends.{backend}.Keyring")
    assert "private file" in crenel(*ACME, input=SECRET).stderr
    [file] = files_holding(crenel_home, SECRET)
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert SECRET not in json.dumps(listed(crenel))


def test_a_locked_keyring_is_an_error_with_a_way_out(crenel, keyring, monkeypatch, bubblewrap):
    crenel(*ACME, input=SECRET)
    monkeypatch.setenv("MOCK_KEYRING", "locked")
    run = crenel("run", *bubblewrap, "--grant=acme", "--", "echo", "ran")
    assert (run.returncode, run.stdout) == (125, "")
    assert "crenel grant acme --no-keyring" in run.stderr
    again = crenel(*ACME, input="the-second-secret")
    assert again.returncode == 2 and "--no-keyring" in again.stderr
    assert crenel(*ACME, "--no-keyring", input="the-second-secret").returncode == 0
    assert secret_of("acme") == "the-second-secret"


def test_a_hanging_keyring_is_given_up_on(crenel, keyring, monkeypatch):
    crenel(*ACME, input=SECRET)
    monkeypatch.setenv("MOCK_KEYRING", "hanging")
    monkeypatch.setattr(system_keyring, "UNATTENDED_TIMEOUT", 1)
    with pytest.raises(CrenelError, match="did not answer"):
        secret_of("acme")


@pytest.mark.parametrize(
    ("name", "source", "start", "variables", "header"),
    [
        ("github", "GITHUB_TOKEN", "ghp_", ["GH_TOKEN", "GITHUB_TOKEN"], "Authorization"),
        (
            "openai",
            "OPENAI_API_KEY",
            "sk-proj-",
            ["OPENAI_API_KEY", "CODEX_API_KEY"],
            "Authorization",
        ),
        ("anthropic", "ANTHROPIC_API_KEY", "sk-ant-api03-", ["ANTHROPIC_API_KEY"], "X-Api-Key"),
        ("anthropic", "CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-", None, "Authorization"),
    ],
)
def test_built_in_services_take_their_usual_variable(
    crenel, monkeypatch, name, source, start, variables, header
):
    crenel("grant", name, input="an-earlier-secret")
    monkeypatch.setenv(source, start + SECRET)
    assert f"from ${source}" in crenel("grant", name).stderr
    [found] = listed(crenel)
    assert (found["variables"], found["header"]) == (variables or [source], header)
    assert found["placeholder"].startswith(f"{start}crenel_placeholder_")
    assert secret_of(name) == start + SECRET


def test_the_prompt_does_not_show_what_is_typed():
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*CRENEL, *ACME], start_new_session=True, **streams):
        shown = b""
        while b"Secret for acme" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, f"{SECRET}\n".encode())
        while b"use it" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert SECRET.encode() not in shown and secret_of("acme") == SECRET


@pytest.mark.parametrize(
    ("arguments", "secret", "message"),
    [
        (("grant", "acme"), SECRET, "--host HOST"),
        (("grant", "claude"), SECRET, "`crenel grant anthropic`"),
        (("grant", "../x"), SECRET, "name"),
        (("grant", f"ghp_{SECRET}"), SECRET, "name"),
        ((*ACME, SECRET), "", "stdin"),
        ((*ACME, f"--token={SECRET}"), "", "stdin"),
        ((*ACME, f"--env=KEY={SECRET}"), SECRET, "name of a variable"),
        ((*ACME, f"--header=X-Key: {SECRET}"), SECRET, "name of a header"),
        ((*ACME, "--header=Host"), SECRET, "cannot carry"),
        ((*ACME, "--host=*"), SECRET, "every host"),
        ((*ACME, "--host=*.github.io"), SECRET, "public suffix"),
        ((*ACME, "--host=a.test:*"), SECRET, "every port"),
        (ACME, "", "no secret"),
        (ACME, "short", "8 to 8192"),
        (ACME, "x" * 20000, "8 to 8192"),
        (ACME, f"{SECRET}\r\nX-Other: 1", "one word"),
    ],
    ids=range(16),
)
def test_bad_input_is_refused_and_never_quoted(crenel, arguments, secret, message):
    result = crenel(*arguments, input=secret)
    assert result.returncode == 2 and message in result.stderr
    assert SECRET not in result.stderr and not store.names()


FORMAT_1 = """{"format": 1, "hosts": ["a.test:443", "*.b.test:8443"], "variables": ["KEY"],
"header": "X-Key", "placeholder": "crenel_placeholder_old_0123", "granted_at": "2027-01-02",
"secret": "from-the-first-release"}"""


def test_a_grant_of_the_first_format_opens_and_others_say_what_to_do(crenel, crenel_home):
    (folder := crenel_home / "grants").mkdir(parents=True)
    (folder / "old.json").write_text(FORMAT_1)
    (folder / "new.json").write_text(FORMAT_1.replace('"format": 1', '"format": 99'))
    (folder / "torn.json").write_text(FORMAT_1[:-9])
    assert secret_of("old") == "from-the-first-release"
    assert store.load("old").ports_at("x.b.test") == {8443}
    result = crenel("grants")
    assert "old" in result.stdout and "later release" in result.stderr
    assert "damaged" in result.stderr and "from-the" not in result.stderr
    assert crenel("revoke", "torn").returncode == 0
