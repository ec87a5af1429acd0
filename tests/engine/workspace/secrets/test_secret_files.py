"""Which secrets are read from which files. Every value here is made up."""

import json
import os
import secrets

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from crenel.engine.guest.secret_file_names import FILE_LIMIT
from crenel.engine.record.redaction.known_secrets import KnownSecrets
from crenel.engine.workspace import watched_tree
from crenel.engine.workspace.secrets import secret_files
from crenel.engine.workspace.secrets.secret_files import SecretFiles
from crenel.engine.workspace.watched_tree import WatchedTree
from crenel.engine.workspace.watcher import Watcher
from support.fixtures import eventually

VALUE = "Zq7vLm2Rt9Xw4Kp8Nc3Hd6Jf"
LINE = f"API_KEY={VALUE}\n"


class Found:
    def __init__(self, workspace, files):
        for path, content in files.items():
            (workspace / path).parent.mkdir(parents=True, exist_ok=True)
            (workspace / path).write_bytes(os.fsencode(content))
        self.known, self.events = KnownSecrets(), []
        self.tree = WatchedTree(workspace, workspace.parent / "listings", Watcher(), [])
        self.tree.survey()
        self.files = SecretFiles(workspace, self.known, self.events.append)
        self.files.follow(listing := self.tree.listing(), self.tree.surveyed_ns)
        self.files.add(listing.secret_files)

    @property
    def names(self):
        return {value: name.name for value, name in self.known.names.items()}

    @property
    def limits(self):
        return [event.limit for event in self.events if event.is_warning]


@pytest.fixture
def find(workspace):
    return lambda files: Found(workspace, files)


@pytest.mark.parametrize(
    ("path", "content", "name"),
    [
        (".env", f"PORT=3000\n{LINE}", "API_KEY"),
        ("apps/web/.env.production.local", f'export API_KEY = "{VALUE}" # live\r\n', "API_KEY"),
        ("tests/.env", f"\ufeffAPI_KEY='{VALUE}'", "API_KEY"),
        ("prod.env", LINE.encode("utf-16"), "API_KEY"),
        (".env", b'# caf\xe9\nA B "C\n' + LINE.encode(), "API_KEY"),
        (".env", f"# {LINE}", "API_KEY"),
        (".env", f"API_KEY: {VALUE}\n", "API_KEY"),
        (".env", f"DATABASE_URL=postgres://ada:{VALUE}@db/app", "DATABASE_URL"),
        (".envrc", f'use nix\nAPI_KEY="{VALUE}"; export API_KEY\n', "API_KEY"),
        (".envrc", f"API_KEY={VALUE}; export API_KEY\n", "API_KEY"),
        (".npmrc", f"fund=false\n//npm.test/:_authToken={VALUE}\n", "_authToken"),
        (".yarnrc.yml", f"npmScopes:\n  a:\n    npmAuthToken: {VALUE}\n", "npmAuthToken"),
        (".pypirc", f"[a]\nusername = __token__\npassword = {VALUE}\n", "password"),
        (".netrc", f"machine a.test\n  login ada\n  password {VALUE}\n", "a.test_password"),
        (".git-credentials", f"https://ada:{VALUE}@git.test\n", "git.test"),
        (".aws/credentials", f"[default]\naws_secret_access_key={VALUE}", "aws_secret_access_key"),
        ("infra/prod.tfvars", f'tags = {{\n a = 1\n}}\ndb_password = "{VALUE}"', "db_password"),
        ("client_secret_1.json", json.dumps({"web": {"client_secret": VALUE}}), "client_secret"),
        ("secrets.json", f'{{\n  // Not JSON.\n  "apiKey": "{VALUE}",\n}}', "apiKey"),
        ("config/secrets.yml", f"a: &a\n  token: !x {VALUE}\n---\nb: [1]\n", "token"),
        ("secrets.yaml", f"openweather: {VALUE}\nhost: a.test\n", "openweather"),
        (".streamlit/secrets.toml", f'[db]\npassword = "{VALUE}"\n', "password"),
        ("config/master.key", f"{VALUE}\n", "master.key"),
    ],
)
def test_a_file_gives_its_secret_and_nothing_else(find, path, content, name):
    assert find({path: content}).known.names == {VALUE: (name, path)}


@pytest.mark.parametrize(
    ("path", "content", "spelling"),
    [
        (".env", 'PASSWORD="%s"', r"Zq7\"v\\Lm2/Rt9"),
        ("secrets.json", '{"password": "%s"}', r"Zq7\u0022v\\Lm2\/Rt9"),
        ("secrets.yaml", 'password: "%s"', r"Zq7\x22v\\Lm2/Rt9"),
        (".env", "DB=redis://:%s@db", "Zq7%22v%5CLm2%2fRt9"),
    ],
)
def test_a_spelling_with_escapes_is_known_under_the_same_name(find, path, content, spelling):
    found = find({path: content % spelling})
    assert {*found.names} == {'Zq7"v\\Lm2/Rt9', spelling}
    assert len(found.known.listed()) == 1


def test_of_a_private_key_only_the_body_is_known(find):
    def pem(key, layout):
        encrypted = serialization.NoEncryption()
        return key.private_bytes(serialization.Encoding.PEM, layout, encrypted).decode()

    layouts, curve = serialization.PrivateFormat, ec.SECP256R1()
    ssh, other = (pem(ed25519.Ed25519PrivateKey.generate(), layouts.OpenSSH) for _ in "12")
    account, inline = (pem(ec.generate_private_key(curve), layouts.PKCS8) for _ in "12")
    files = {
        "deploy/id_ed25519": ssh,
        "service-account.json": json.dumps({"private_key": account, "client_email": "a@b.test"}),
        ".env": "SIGNER=" + inline.replace("\n", "\\n"),
        "cert.pem": other.replace("OPENSSH PRIVATE KEY", "CERTIFICATE"),
    }
    known = find(files).known
    assert {each.name for each in known.listed()} == {"id_ed25519", "private_key", "SIGNER"}
    for key in (ssh, account, inline):
        begin, *body, end = key.encode().splitlines()
        assert known.find(body[-2]) and not known.find(begin + b"\n" + end)
    assert not known.find(other.encode())


def test_other_files_are_left_alone(find):
    paths = ".env.example", "sample.env", "node_modules/a/.env", "env/lib/site-packages/a/.env"
    others = "tests/data/secrets.yaml", "notes.txt", "secrets.enc.yaml", ".env/pyvenv.cfg"
    assert not find(dict.fromkeys((*paths, *others), LINE)).known


def test_what_is_copied_from_an_example_is_no_secret_unless_it_looks_random(find):
    text = f"DB_PASSWORD=acmeapp2024\n{LINE}"
    found = find({".env": text + "MAIL_PASSWORD=Summer2024!", ".env.example": text})
    assert [*found.names.values()] == ["API_KEY", "MAIL_PASSWORD"]


def test_words_that_code_and_the_record_use_do_not_become_secrets(find):
    values = "exit_code", "gen_ai.usage.input_tokens", "map-api-key", '"function\\nlocalhost1"'
    text = "".join(f"TOKEN={value}\n" for value in values)
    passphrase = "correct horse battery staple"
    assert [*find({".env": f"{text}PASSWORD={passphrase}"}).names] == [passphrase]


def test_translations_and_certificates_give_no_secret_and_no_warning(find):
    texts = {"password": "Mot de passe oublié ?", "new_password": "パスワードを入力してください"}
    bundle = f"-----BEGIN CERTIFICATE-----\n{VALUE}\n-----END CERTIFICATE-----\n" * 2000
    found = find({"locales/auth.json": json.dumps(texts), "cacert.pem": bundle})
    assert not found.known and not found.events


def test_text_that_is_not_unicode_does_no_harm(find):
    broken = json.dumps({"token": f"\ud800{VALUE}"})
    found = find({"secrets.json": broken, "\x1b\udcff.env": b"\xff_TOKEN=caf\xe9" + VALUE.encode()})
    assert found.known.find(b"caf\xe9" + VALUE.encode())
    assert all(str(name).isprintable() for name in found.known.listed())


def test_a_link_is_followed_within_the_workspace_only(find, workspace):
    (workspace.parent / "outside").write_text(f"TOKEN={VALUE[::-1]}")
    links = {".env": "now/vars", "now": "config", "a.env": "../outside", "b.env": "b.env"}
    links |= {"up": workspace.parent, "c.env": "up/outside", "d.env": "pipe.env"}
    for name, target in links.items():
        (workspace / name).symlink_to(target)
    os.mkfifo(workspace / "pipe.env")
    found = find({"config/vars": LINE})
    assert found.known.names == {VALUE: ("API_KEY", ".env")}
    (workspace / "config/vars").write_text(f"TOKEN=2{VALUE}")
    found.files.refresh()
    assert [*found.names.values()] == ["API_KEY", "TOKEN"]


def lines(count):
    return "".join(f"TOKEN_{number}=a1{secrets.token_hex(16)}\n" for number in range(count))


def test_limits_are_reported_and_the_top_of_the_workspace_comes_first(find, monkeypatch):
    monkeypatch.setattr(secret_files, "CPU_AT_ONCE", 600)
    files = {f"a/{number}.env": lines(4) for number in range(FILE_LIMIT)}
    found = find({**files, ".env": LINE + "#\n" * 100_000, "z.env": lines(500), "a/z.key": VALUE})
    assert found.limits == ["files", "size", "values"]
    assert VALUE in found.names and len(found.names) == secret_files.VALUE_LIMIT


def test_a_file_waits_while_reading_has_taken_too_long(find, monkeypatch):
    monkeypatch.setattr(secret_files, "CPU_AT_ONCE", 1e-9)
    found = find({".env": lines(1), "a/secrets.yaml": f"token: {VALUE}"})
    assert found.limits == ["time"] and VALUE not in found.names
    eventually(lambda: found.files.refresh() or VALUE in found.names)


@pytest.mark.parametrize(
    "name", ["secrets.json", "secrets.yaml", "secrets.toml", ".pypirc", ".env"]
)
def test_a_file_that_no_parser_takes_does_no_harm(find, name):
    found = find({name: b"a = " + b"[" * 50 + b"\n\0\xff\n" + LINE.encode()})
    assert [*found.names] == [VALUE]


def test_a_parser_that_takes_too_long_is_stopped(find, monkeypatch):
    monkeypatch.setattr(secret_files, "CPU_FOR_FILE", 0.3)
    found = find({"secrets.toml": "a." * 60_000 + "a = 1"})
    assert found.limits == ["parse"]


def test_a_later_run_lists_no_folder_to_find_the_files(find, workspace, monkeypatch):
    tree = find({"a/b/.env": LINE}).tree
    eventually(lambda: tree.survey() or all(each[1] for each in tree._listings.values()))
    tree.relisted.clear()
    tree.save()
    monkeypatch.setattr(watched_tree, "_read", None)
    assert [*find({}).names] == [VALUE]
