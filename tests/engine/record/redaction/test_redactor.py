import base64
import json
from pathlib import Path
from urllib.parse import quote, quote_plus

import orjson
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from crenel.engine.record.redaction.redactor import Redactor

R = "[REDACTED]"
FILL = "Zq7xK2mW9vB4nT6yH8cJ3dF5gL1pS0aXeRuIoM"
text = Redactor().text


@pytest.mark.parametrize(
    "token",
    [
        *(prefix + FILL for prefix in ("ghp_", "ghs_", "github_pat_", "glpat-", "npm_", "hf_")),
        *(prefix + FILL for prefix in ("sk-", "sk-ant-oat01-", "sk-proj-", "sk_live_", "AIza")),
        *(prefix + FILL for prefix in ("xoxb-1-", "pypi-Ag", "ya29.", "AGE-SECRET-KEY-")),
        "AKIA" + FILL[:16].upper(),
        f"eyJ{FILL}.eyJ{FILL}.{FILL}",
    ],
)
@pytest.mark.parametrize("around", ["{}", "a {} b", '"x\\n{}"', "\x1b[32m{}\x1b[0m", "/a/{}/b"])
def test_well_known_shapes(token, around):
    assert text(around.format(token)) == around.format(R)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("password={}", "hunter2"),
        ("DB_PASSWORD={} ./migrate", "a&b;c,d"),
        ("NPM_PASS={}", "swordfish"),
        ("user[password]={0}&user%5Bpassword%5D={0}&password_confirmation={0}", "hunter2"),
        ("password1={0}&new_password2={0}&pass={0}&next=1", "hunter2"),
        ("GITHUB_TOKEN_2={}", "abc"),
        ("Uid=me;Pwd={};Database=app", "hunter2"),
        ("env['API_KEY'] = '{}'", "abc"),
        ("X-Auth-Key: {}", FILL),
        ("/login?next=%2Fapp%3Faccess_token%3D{}&a=1", "abc"),
        ('Content-Disposition: form-data; name="password"\r\n\r\n{}\r\n--edge', 'two "words"'),
        ('[{{"name": "API_TOKEN",\n  "value": "{}"}}]', "abc"),
        ("MYSQL_PWD={}", "1234"),
        ("password: {}", "swordfish"),
        ("password = '{}'", "two words"),
        ("Server=db;Password={};User=me", "hunter2"),
        ("aws_secret_access_key = {}", FILL),
        ("export ANTHROPIC_API_KEY={}", "plain"),
        ("STRIPE_KEY={}", FILL),
        ("SECRET_KEY_BASE={}", "a" * 500),
        ("//registry.test/:_authToken={}", "0f8fad5b-d9cb-469f-a165-70867728950e"),
        ('{{"access_token":"{0}","refresh_token": "{0}","expires_in":3600}}', 'a\\"b c'),
        ('{{"accessToken": "{}"}}', "abc"),
        ('{{"authorization_code":"{0}","code_verifier":"{0}"}}', "abc"),
        ('{{"device_auth_id":"{0}","user_code":"{0}","device_code":"{0}"}}', "ABCD-EFGH"),
        ('{{"auth": "{}"}}', "dXNlcjpwYXNzd29yZA=="),
        ('{{"out":"{{\\"client_secret\\": \\"{}\\"}}"}}', "abc def"),
        ('{{"out":"TOKEN={}\\nHOME=/root"}}', "abc"),
        ('\x1b[34;1m"password"\x1b[0m\x1b[1;39m:\x1b[0m \x1b[0;32m"{}"\x1b[0m', "abc"),
        ("https://a.test/x?page=2&access_token={}&sort=up", "abc"),
        ("https://a.test/x?key={0}&X-Amz-Signature={0}&code={0}&sig={0}", FILL),
        ("postgres://me:{}@db.test/app", "p@ss#1"),
        ("https://{}@a.test/repo.git", FILL),
        ("https://a.test/bot123:{}/getMe", FILL),
        ("> Authorization: Bearer {}\r", "abc"),
        ("curl -H 'Proxy-Authorization: Basic {}' a.test", "dTpw"),
        ("curl -H 'X-Api-Key: {}' a.test", FILL),
        ("< Set-Cookie: {}", 'id="abc"; Path=/'),
        ("curl -u me:{} a.test", "hunter2"),
        ("curl -X POST -fsSLu me:{} a.test", "hunter2"),
        ("mysqldump -u root -p{} shop", "hunter2"),
        ("mysql -h db -p'{}' shop", "two words"),
        ("cd db && MODE=1 /usr/bin/mysql  -e 'select 1; select 2' \\\n  -p{}", "hunter2"),
        ("bash -c 'docker exec db mysql -p{}'", "hunter2"),
        ('$ curl -d "a=1&b=2" -su "me:{}" a.test', "hunter2"),
        ("a line of prose\n  A=1 /usr/bin/mysql -p{}", "hunter2"),
        ("podman login -p{} a.test", "hunter2"),
        ("sshpass -p {} ssh -p 22 a.test", "hunter2"),
        ("docker login -u me -p {} a.test", "hunter2"),
        ("redis-cli -p 6379 -a {} ping", "hunter2"),
        ("gh login --github-token {} --verbose", "abcdef123456"),
        ("mysql --password {} app", "swordfish"),
        ("tool --token {} go", "abc"),
        ("<password>{}</password>", "a;b"),
        ("machine a.test login me password {}", "hunter2"),
        ("GH_\x1b[01;31m\x1b[KTOKEN\x1b[m\x1b[K={}", "abc"),
        ("Authorization: {}", FILL),
        ("sent bearer {}", FILL),
        ('credentials="/a/' + "b" * 200 + ' password={} c"', "hunter2"),
    ],
)
def test_named_values(template, secret):
    assert text(template.format(secret)) == template.format(R)
    assert text(template.format(R)) == template.format(R)


@pytest.mark.parametrize(
    "innocent",
    [
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "id=0f8fad5b-d9cb-469f-a165-70867728950e",
        'max_tokens: 100, {"max_tokens":100,"input_tokens":123456,"token_type":"bearer"}',
        "max_token=100",
        "sudo true\nwe tried mysql -plain",
        "fail=0 pass=12 bypass=yes; [token]: https://a.test/tokens1; auth0: tenant-1234",
        'set the "password"\r\n\r\nThen log in; {"name": "token", "value": {"a": 1}}',
        "authorization: failed for user 12; cookie: not found; usage: login <user> <password> [-v]",
        "PWD=/work OLDPWD=/ SSH_AUTH_SOCK=/run/agent TOKENIZERS_PARALLELISM=false",
        "GOOGLE_APPLICATION_CREDENTIALS=/keys/service-1.json",
        "SyntaxError: Unexpected token: identifier",
        "token = get_token(1); if password == other: pass",
        "def login(password: str, token: None)",
        'fetch(url, {"credentials": "include"}); {"password": null, "token": {"a": 1}}',
        '{"prompt":"Enter password: ","next":1}',
        "Password: ",
        "password=$PASSWORD token=${TOKEN} secret=***",
        "the token is in the secret drawer; 12 passed; author=somebody123",
        "task-runner-for-long-running-jobs disk-usage-report-of-2026-10-08",
        "https://a.test:8443/x?mail=me@b.test&key=name&code=404 ssh://git@a.test/repo",
        "mysql -u root -p shop; mkdir -pv mysql; docker run --name mongo -p 27017:27017 mongo",
        "docker run --name mysql -p3306:3306 mysql; mysql -p$PASSWORD; service mongod -p 27017",
        "gcc -I/usr/include/mysql -O2 -pthread; find /var/lib/mysql -name x -print",
        "go test ./drivers/mysql -parallel 4; pytest tests/mongo -p xdist; grep mysql -pq",
        "Please login with ssh -p 2222 host; docker run -p 8080 login",
        "docker run -u 1000:1000; date -u +%H:%M; tool --token --verbose",
        "-----BEGIN CERTIFICATE-----\n" + FILL + "\n-----END CERTIFICATE-----",
    ],
)
def test_innocent_text_stays(innocent):
    assert text(innocent) == innocent


@pytest.fixture(scope="module")
def pem():
    key = rsa.generate_private_key(65537, 2048)
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(*formats, serialization.NoEncryption()).decode()


@pytest.mark.parametrize(
    "wrap", [str, json.dumps, lambda pem: "".join(f"  7\t+ {x}" for x in pem.splitlines(True))]
)
def test_private_key(pem, wrap):
    begin, *body, end = pem.splitlines()
    after = "commit 9fceb02d0ae598e95dc970b74767f19372d61af8\n"
    expected = "\n".join([begin, *[R] * len(body), end, after])
    assert text(wrap(pem + after)) == wrap(expected)


@pytest.mark.parametrize(
    "form",
    [
        "Wq7'v\\u0026m2\\u003c9X+4K=Nc3(",  # Go
        "Wq7\\u0027v\\u0026m2\\u003c9X+4K\\u003dNc3(",  # Gson
        "Wq7\\u0027v\\u0026m2\\u003C9X\\u002B4K=Nc3(",  # .NET
        "Wq7&#x27;v&amp;m2&lt;9X+4K=Nc3(",  # Python's html.escape
        "Wq7&#39;v&amp;m2&lt;9X&#43;4K=Nc3(",  # Go's templates
        "Wq7'v%26m2%3C9X%2B4K%3DNc3(",  # JavaScript's encodeURIComponent
    ],
)
def test_a_given_secret_as_other_encoders_write_it(form):
    assert Redactor(["Wq7'v&m2<9X+4K=Nc3("]).text(f"a {form} b") == f"a {R} b"


SECRET = 'aB3/+ "é\\?~~>z9Qw'


@pytest.mark.parametrize(
    "form",
    [
        SECRET,
        quote(SECRET),
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET)[1:-1].replace("/", "\\/"),
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        base64.b64encode(SECRET.encode()).decode(),
    ],
)
def test_given_secret_in_each_form(form):
    assert Redactor([SECRET]).text(f"<{form}>") == f"<{R}>"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("user", ["a:", "ab:", "abc:"])
def test_given_secret_inside_base64(encode, user):
    redacted = Redactor([SECRET]).text(encode(f"{user}{SECRET}\n".encode()).decode())
    before, mark, after = redacted.partition(R)
    assert mark and len(before) <= 6 and len(after) <= 5


def test_overlapping_secrets_leave_no_part():
    assert Redactor(["abcdefgh", "efghijkl", ""]).text("<abcdefghijkl>") == f"<{R}>"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("Authorization", "Bearer abc", f"Bearer {R}"),
        ("authorization", "abc def", R),
        ("Cookie", "a=1; b=2", R),
        ("x-api-key", "abc", R),
        ("x-api-key", "test_abc.def", R),
        ("X-Amz-Security-Token", "abc", R),
        ("Location", "/cb?access_token=abc", f"/cb?access_token={R}"),
        ("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==", None),
        ("Access-Control-Allow-Credentials", "true", None),
        ("x-ratelimit-remaining-tokens", "149984", None),
    ],
)
def test_headers(name, value, expected):
    assert Redactor().named(name.encode(), value.encode()) == (expected or value)


def test_command_lines():
    argv = ["x", "--token", "a b", "-e", "PASSWORD=a b", "--api-key=abc", "-u", "me:pw", "file"]
    expected = ["x", "--token", R, "-e", f"PASSWORD={R}", f"--api-key={R}", "-u", f"me:{R}", "file"]
    assert Redactor().value(argv) == expected
    assert Redactor().value(["--no-token", "--quiet", "token", "list"])[1::2] == ["--quiet", "list"]


def test_short_flags_count_in_the_programs_where_they_take_a_password():
    for argv in (
        ["sudo", "/usr/bin/mysql", "-uroot", "-p{}", "shop"],
        ["mysql", "-e", "select 1; select 2", "-p{}"],
        ["docker", "exec", "db", "redis-cli", "-a", "{}"],
        ["curl", "-su", "me:{}", "a.test"],
        ["sshpass", "-p", "{}", "ssh", "-p", "22"],
    ):
        given = [word.format("two words") for word in argv]
        assert Redactor().value(given) == [word.format(R) for word in argv]
    for argv in (["find", "mysql", "-print"], ["claude", "fix the login", "-p", "Add tests"]):
        assert Redactor().value(argv) == argv


@pytest.mark.parametrize("order", ["utf-16-le", "utf-16-be"])
def test_a_given_secret_is_found_in_utf_16(order):
    assert Redactor(["given-secret"]).find("a given-secret.".encode(order))


def test_structures():
    value = {"vars": {"GH_TOKEN": "a b", "N": "1"}, "given": (Path("/given"), b"\xff", 1.5, None)}
    expected = {"vars": {"GH_TOKEN": R, "N": "1"}, R: [f"/{R}", "\ufffd", 1.5, None]}
    assert Redactor(["given"]).value(value) == expected


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=())), st.text(), st.text("XYZ019/+=", min_size=8))
def test_any_text_becomes_json_without_the_secret(before, after, secret):
    assert secret.encode() not in orjson.dumps(Redactor([secret]).value([before + secret + after]))


@pytest.mark.parametrize(
    "unit",
    [
        "eyJ",
        "eyJaaaaaaaa.",
        "token=",
        "auth=/",
        'auth="/',
        "://a:",
        "-u a",
        "curl ",
        "mysql -",
        ";mysql '",
        "sudo a=1 mysql ",
        "sk-",
        "token: [",
        "key_",
        "key: a ",
        "://a:b/",
        "\\",
    ],
)
def test_repetition_does_not_take_quadratic_time(unit):
    """A quadratic search of this text would outlast the suite's time limit."""
    assert text("password" + unit * 25_000 + "\npassword=abc").endswith(f"\npassword={R}")


def test_a_host_that_is_named_like_a_secret_keeps_its_port():
    for line in ('net allow_http "password:8443"', "GET https://1password:8443/v1"):
        assert text(line) == line
    assert text('login "password:8443"') == f'login "password:{R}"'
    assert text('net deny "password:8443x"') == f'net deny "password:{R}"'
    assert text("https://password:8443@a.test/").startswith(f"https://password:{R}")


@pytest.mark.parametrize("escape", ["\x1b", "\\u001b"], ids=["printed", "in JSON"])
def test_a_known_secret_is_found_where_grep_has_coloured_a_part(escape):
    on, off = f"{escape}[01;31m{escape}[K", f"{escape}[m{escape}[K"
    redacted = Redactor([FILL]).text(f"a {FILL[:3]}{on}{FILL[3:9]}{off}{FILL[9:]} b")
    assert redacted == f"a {R}{on}{R}{off}{R} b"


def test_a_known_secret_is_found_as_a_number():
    given = {"card": 8473625190384756, "size": 123456789}
    assert Redactor(["8473625190384756"]).value(given) == {"card": R, "size": 123456789}


def test_a_script_that_begins_with_a_password_keeps_its_commands():
    script = "PGPASSWORD=hunter22 psql -h db; rm -r build"
    kept = "PGPASSWORD=[REDACTED] psql -h db; rm -r build"
    assert Redactor().value(["/bin/bash", "-lc", script]) == ["/bin/bash", "-lc", kept]
    assert Redactor().value(["git", "-c", "PASSWORD=two words"])[2] == "PASSWORD=[REDACTED]"


def test_a_secret_that_becomes_known_is_redacted_in_what_was_seen_before():
    redactor, word = Redactor(), "correct-horse-battery"
    seen = {word: word, "argv": ["echo", word], "nested": [[word], 1]}
    assert redactor.value(seen) == seen
    redactor.value(seen)["argv"].clear()  # A caller's change stays its own.
    assert redactor.value(seen) == seen
    redactor.known.add(word)
    assert word not in f"{redactor.value(seen)} {redactor.text(word)}"


def test_a_header_is_redacted_anew_once_its_secret_is_known():
    redactor, fields = Redactor(), [(b"X-Note", b"plum-orchard-77"), (b"X-Note", b"b")]
    assert redactor.headers(fields) == {"X-Note": "plum-orchard-77, b"}
    redactor.known.add("plum-orchard-77")
    assert redactor.headers(fields) == {"X-Note": "[REDACTED], b"}
