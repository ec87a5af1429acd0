"""Real npm, pip and uv install from a private registry on loopback, with placeholders inside."""

import base64
import io
import json
import os
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from crenel.engine.credentials.package_logins import login_for
from crenel.engine.policy.rules import RuleTarget
from support.backends import need
from support.grants import SECRET, files_holding, grant
from support.policies import run_settings

LOGIN = base64.b64encode(f"me:{SECRET}".encode()).decode()
WHEEL = "tool-1.0-py3-none-any.whl"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The user's home, with none of this machine's settings."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "NETRC", "XDG_CONFIG")):
            monkeypatch.delenv(name)
    (folder := tmp_path / "user").mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("NPM_CONFIG_GLOBALCONFIG", os.devnull)
    return folder


def serve(site, login, pages):
    def route(handler):
        if handler.headers["Authorization"] == login:
            body, kind = pages[handler.path]
            handler.reply(body, 200, {"Content-Type": kind})
        else:
            handler.reply(b"{}", 401)

    site.routes |= dict.fromkeys(pages, route)


def npm_pages(site):
    manifest, packed = {"name": "@acme/tool", "version": "1.0.0"}, io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(text := json.dumps(manifest).encode())
        archive.addfile(member, io.BytesIO(text))
    version = manifest | {"dist": {"tarball": site.url("/npm/tool.tgz")}}
    listing = {
        "name": "@acme/tool",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": version},
    }
    page = json.dumps(listing).encode(), "application/json"
    tarball = packed.getvalue(), "application/octet-stream"
    return {"/npm/@acme%2ftool": page, "/npm/@acme%2Ftool": page, "/npm/tool.tgz": tarball}


def python_pages():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        wheel.writestr("tool.py", "")
        wheel.writestr(
            "tool-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 1.0\n"
        )
        wheel.writestr("tool-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tool-1.0.dist-info/RECORD", "")
    return {
        "/simple/tool/": (f'<a href="/{WHEEL}">{WHEEL}</a>'.encode(), "text/html"),
        f"/{WHEEL}": (packed.getvalue(), "application/zip"),
    }


def test_npm_gets_a_hint_and_then_installs_with_the_grant_that_it_advises(
    crenel, bubblewrap, site, home, workspace, crenel_home
):
    need("npm")
    serve(site, f"Bearer {SECRET}", npm_pages(site))
    (home / ".npmrc").write_text(
        f"registry={site.url('/public/')}\n@acme:registry={site.url('/npm/')}\n"
        f"//{site.destination}/npm/:_authToken={SECRET}\n"
    )
    script = "env; cat /crenel/npmrc; npm install --no-audit --no-update-notifier @acme/tool"
    run = ("run", *bubblewrap, *site.known, "--use=toolchains/node")
    refused = crenel(*run, "--", "sh", "-c", script)
    advice = f"crenel grant a-test --host {site.destination}"
    assert refused.returncode and advice in " ".join(refused.stderr.split()), refused.stderr
    assert "from ~/.npmrc" in crenel(*advice.split()[1:]).stderr
    assert "add --grant a-test" in crenel(*run, "--", "curl", site.url("/npm/tool.tgz")).stderr
    result = crenel(*run, "--grant=a-test", "--", "sh", "-c", script)
    assert result.returncode == 0 and "401" not in result.stderr, result.stderr
    assert (workspace / "node_modules/@acme/tool/package.json").exists()
    assert SECRET not in result.stdout and not files_holding(workspace, SECRET)
    assert [file.name for file in files_holding(crenel_home, SECRET)] == ["a-test.json"]


def test_pip_and_uv_install_with_the_login_of_an_index_url(
    crenel, bubblewrap, site, home, workspace, monkeypatch
):
    serve(site, f"Basic {LOGIN}", python_pages())
    for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(variable, f"https://me:{SECRET}@{site.destination}/simple")
    assert "from $PIP_INDEX_URL" in crenel("grant", "acme", f"--host={site.destination}").stderr
    python = sys.executable
    script = f"""set -e; env; cat $NETRC
        {python} -m pip install -q --disable-pip-version-check --target by-pip tool
        {sys.prefix}/bin/uv pip install -q --python {python} --target by-uv tool"""
    flags = "--use=toolchains/python", "--grant=acme"
    result = crenel("run", *bubblewrap, *site.known, *flags, "--", "sh", "-c", script)
    assert result.returncode == 0 and SECRET not in result.stdout, result.stderr
    assert len([*workspace.glob("by-*/tool.py")]) == 2


@pytest.mark.parametrize(
    ("file", "text", "user"),
    [
        (".npmrc", '//b.test/:_authToken=other\n//a.test/x/:_authToken = "${FROM}"', ""),
        (".npmrc", f"//a.test/:_auth={LOGIN}", "me"),
        (
            ".npmrc",
            f"//a.test/:username=me\n//a.test/:_password={base64.b64encode(SECRET.encode()).decode()}",
            "me",
        ),
        (".pip/pip.conf", f"[global]\nindex-url = https://m%40e:{SECRET}@a.test/simple", "m@e"),
        (".config/uv/uv.toml", f'[[index]]\nurl = "https://{SECRET}@a.test"', ""),
        (".netrc", f"default login x password y\nmachine a.test login me password {SECRET}", "me"),
        (".netrc", f"machine a.test login {SECRET} password x-oauth-basic", ""),
        (".pip/pip.conf", f"[global]\nindex-url = https://{SECRET}:x-oauth-basic@a.test", ""),
    ],
    ids=range(8),
)
def test_a_login_is_found_for_its_own_host_alone(home, monkeypatch, file, text, user):
    monkeypatch.setenv("FROM", SECRET)
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    (home / file).write_text(text)
    assert login_for(RuleTarget("a.test", 443)) == (user, SECRET, f"~/{file}")
    assert login_for(RuleTarget("c.test", 443)) is None


def test_a_grant_for_an_api_stays_out_of_the_package_tools_settings():
    grant("a.test")
    settings = run_settings("--grant", "acme")
    assert ([*settings.env], settings.files) == (["ACME"], {})
