"""A name, a sign and a value are judged alike on the console, in arguments and in a request."""

import itertools
import json

import pytest

from crenel.engine.record.console import ConsoleStream
from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.record.redaction.secret_names import CLUES, secret_start
from crenel.engine.record.redaction.secret_shapes import PROVIDERS

R = "[REDACTED]"
RANDOM = "u7Hq2LxV9bTz4KmW8cRd3NfY"
redactor = Redactor()

NAMES = [
    "SMTP_PASSWORD_PROD",
    "PGPASSWORD",
    "mail_pass",
    "PW",
    "ADMIN_PWD",
    "MAPS_API_KEYS",
    "apiKeyForMaps",
    "SecretBinary",
    "x-vault-token",
    "jwt.signing.key",
    "tls-key-data",
    "GITHUB_PAT",
    "WALLET_MNEMONIC",
    "HASH_SALT",
    "TOKEN_2",
]
SIGNS = [
    "export {}=@@",
    "{} = '@@'",
    "  {}: @@",
    '{{"{}":"@@","n":1}}',
    '{} := "@@"',
    'const {}: &str = "@@";',
    'var {} string = "@@"',
    'char {}[] = "@@";',
    "'{}' => '@@',",
    "{} ?= @@",
    '{} <- "@@"',
    'env["{}"] = b"@@"',
    '{}: Secret("@@")',
    "ENV {} @@",
    "tool --{} @@ go",
    "https://a.test/?{}=@@&page=2",
    "<{0}>@@</{0}>",
    '<add key="{}" value="@@"/>',
    "<key>{}</key>\n  <string>@@</string>",
    "  - name: {}\n    value: @@",
    "{}: |\n  @@",
    "{}:\t@@",
]
FORMS = [
    'putenv("MAIL_PASSWORD", "@@")',
    'os.getenv("MAPS_KEY") or "@@"',
    'client.setApiKey("@@")',
    "tool config set registry.auth_token @@",
    "ALTER ROLE me PASSWORD '@@' VALID UNTIL 'infinity';",
    "CREATE USER me IDENTIFIED BY '@@';",
    "the password is @@ for now",
    "machine a.test\nlogin me\npassword @@",
    "curl --user=me:@@ a.test",
    "sqlcmd -S db -U sa -P @@ -d shop",
    "amqp://me:@@@queue.test/",
]
ORDINARY = [
    "ls: cannot open '/etc/passwd': No such file",
    "test_wrong_password: ERROR",
    "--- PASS: TestX509SHA1V2 (0.00s)",
    '"js-tokens": "^4.0.0", "tough-cookie": "4.1.3", "@inquirer/password": "~4.0.1"',
    "golang.org/x/oauth2 v0.0.0-20210514164344-f6687ab2804c",
    "git switch fix/sk-4711-make-the-build-faster",
    "connect(user=user, password=password, api_key=settings.key)",
    "self.password = value",
    "private_key: Ed25519PrivateKey | None",
    '{"password": "Enter your password", "token": "identifier"}',
    'API_KEY = os.environ["API_KEY"]',
    "API_KEY=YOUR_API_KEY DB_PASSWORD=${DB_PASSWORD} token: <your-token>",
    f"TOKEN_URL={RANDOM} key_id: {RANDOM} public_key = '{RANDOM}' nextPageToken: {RANDOM}",
    "postgres://me:${PASSWORD}@db.test http://localhost:4873/@scope/name",
    "docker run -u node:node --user=1000:1000 image",
]


def on_the_console(text):
    stream = ConsoleStream("stdout", redactor)
    stored = b"".join(stream.feed(f"{line}\n".encode()) for line in text.split("\n"))
    return "\n".join(json.loads(line)["line"] for line in stored.splitlines())


def in_an_argument(text):
    return redactor.value(["sh", "-c", f": ; {text}"])[2].removeprefix(": ; ")


def in_a_request(text):
    return json.loads(redactor.text(json.dumps({"content": text})))["content"]


everywhere = pytest.mark.parametrize("recorded", [on_the_console, in_an_argument, in_a_request])


@everywhere
def test_any_name_with_any_sign(recorded):
    for form in [*(sign.format(name) for name, sign in itertools.product(NAMES, SIGNS)), *FORMS]:
        assert recorded(form.replace("@@", RANDOM, 1)) == form.replace("@@", R, 1)


@everywhere
@pytest.mark.parametrize("form", ["SMTP_PASSWORD={}", "a\nb:\n  password: {}", "db://me:{}@a.test"])
def test_a_password_is_hidden_whole_whatever_is_in_it(recorded, form):
    for password in ("swordfish", f"-{RANDOM}", f"x/{RANDOM}", f"x({RANDOM}", f"x\\{RANDOM}"):
        assert recorded(form.format(password)) == form.format(R)
    assert recorded(form.format("correct-horse-battery")) == form.format(R)
    assert recorded(f"PASSWORD=it's{RANDOM}") == f"PASSWORD={R}"


@everywhere
def test_ordinary_text_stays(recorded):
    assert list(map(recorded, ORDINARY)) == ORDINARY


def test_a_name_and_its_value_as_two_arguments():
    for argv in (
        ["tool", "set", "db.password", "{}"],
        ["npm", "set", "//a.test/:_auth_token", "{}"],
        ["curl", "-su", "{}", "a.test"],
    ):
        given = [word.format(RANDOM + ":" * (argv[0] == "curl")) for word in argv]
        assert redactor.value(given) == [word.format(R) for word in argv]
    assert redactor.value(["gh", "secret", "list"]) == ["gh", "secret", "list"]


def test_headers_and_variables_have_the_same_names():
    for name in NAMES:
        assert secret_start(name.encode(), RANDOM.encode()) == 0
        assert any(clue in f"{name}=".lower().encode() for clue in CLUES)
    for name in (b"Idempotency-Key", b"X-Request-Id", b"ETag", b"PWD"):
        assert secret_start(name, RANDOM.encode()) is None


def test_each_providers_prefix():
    for prefixes, fewest, _ in PROVIDERS.values():
        for prefix in prefixes.decode().split():
            assert redactor.text(f"a {prefix}{(RANDOM * 5)[:fewest]} b") == f"a {R} b"


def test_a_run_records_no_value_and_all_ordinary_text(sandboxed, crenel_home):
    hidden = [form.replace("@@", RANDOM, 1) for form in FORMS]
    assert RANDOM in sandboxed(["printf", "%s\\n", *hidden, *ORDINARY]).stdout
    (logs,) = (crenel_home / "runs").rglob("logs.jsonl")
    lines = [json.loads(line)["line"] for line in logs.read_text().splitlines()]
    assert lines == "\n".join([*(form.replace("@@", R, 1) for form in FORMS), *ORDINARY]).split(
        "\n"
    )
