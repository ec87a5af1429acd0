"""Helpers for tests of credentials. The keyring is a mock: a JSON file behind the real library."""

import json
from pathlib import Path

import pytest

from crenel.engine.credentials import store
from crenel.engine.credentials.grant import Grant, checked_host, placeholder_for
from crenel.engine.credentials.runtime_secrets import Credential

# No pattern of the redactor's fits it, so only knowing it can hide it.
SECRET = "Zq7vLm2Rt9Xw4Kp8Nc3Hd6Jf"
PLACEHOLDER = placeholder_for("acme", SECRET)
MASKED = "*" * len(SECRET)

_BACKEND = """
import json, os, pathlib, time
from keyring import backend, errors

class Keyring(backend.KeyringBackend):
    priority = 1
    file = pathlib.Path(__file__).with_name("entries.json")

    def entries(self):
        match os.environ.get("MOCK_KEYRING"):
            case "locked":
                raise errors.KeyringLocked()
            case "hanging":
                time.sleep(600)
        return json.loads(self.file.read_text())

    def get_password(self, service, account):
        return self.entries().get(account)

    def set_password(self, service, account, password):
        self.file.write_text(json.dumps(self.entries() | {account: password}))

    def delete_password(self, service, account):
        self.file.write_text(json.dumps({k: v for k, v in self.entries().items() if k != account}))
"""


@pytest.fixture(autouse=True)
def no_keyring(monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    for name in ("GH_TOKEN", "GITHUB_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def keyring(no_keyring, tmp_path, monkeypatch):
    """Returns a function that reads the entries."""
    (folder := tmp_path / "xdg/python_keyring").mkdir(parents=True)
    (folder / "mock_keyring.py").write_text(_BACKEND)
    (folder / "entries.json").write_text("{}")
    config = f"[backend]\ndefault-keyring=mock_keyring.Keyring\nkeyring-path={folder}\n"
    (folder / "keyringrc.cfg").write_text(config)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder.parent))
    monkeypatch.delenv("PYTHON_KEYRING_BACKEND")
    return lambda: json.loads((folder / "entries.json").read_text())


def grant(*hosts, name="acme", secret=SECRET, header="Authorization"):
    """Stores a grant whose variable is its name in capitals, and opens it."""
    targets, placeholder = tuple(map(checked_host, hosts)), placeholder_for(name, secret)
    wanted = Grant(name, targets, (name.upper(),), header, placeholder, "2027-01-01", None)
    saved = store.save(wanted, secret, use_keyring=False, attended=False)
    return Credential.unlock(saved, attended=False)


def files_holding(folder, *texts):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    return [file for file in files if any(text.encode() in file.read_bytes() for text in texts)]
