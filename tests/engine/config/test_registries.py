"""These ask the real pip, uv, npm and cargo. None of them makes a connection."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from crenel.engine.config.registries.access import RegistryAccess
from support.policies import http, lines, run_settings


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not installed")


@pytest.fixture(autouse=True)
def own_tools(tmp_path, monkeypatch):
    """The tools, with none of this machine's configuration."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "CARGO_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
    monkeypatch.setenv("NPM_CONFIG_GLOBALCONFIG", str(tmp_path / "global-npmrc"))
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))


def use(toolchain):
    return run_settings("--use", f"toolchains/{toolchain}")


def assert_no_password(settings, crenel_home):
    stored = "".join(file.read_text() for file in crenel_home.rglob("*.json"))
    assert stored
    assert "hunter2" not in repr((settings, lines(settings), stored))


@pytest.mark.parametrize(
    "toolchain",
    [
        "python",
        pytest.param("node", marks=needs("npm")),
        pytest.param("rust", marks=needs("cargo")),
    ],
)
def test_the_default_registry_is_for_downloads_and_needs_no_setting(toolchain):
    settings = use(toolchain)
    host = settings.policy.rules[0].targets[0].host
    assert settings.policy.decide(http(host)).action == "allow"
    assert settings.policy.decide(http(host, "/pkg", "PUT")).action == "unlisted"
    assert {rule.action for rule in settings.policy.rules} == {"allow_http"}
    assert (settings.env, settings.files, settings.notes) == ({}, {}, ())


def test_python_mirrors(monkeypatch, crenel_home):
    monkeypatch.setenv("PIP_INDEX_URL", "http://me:hunter2@pip.test:81/simple?key=hunter2")
    monkeypatch.setenv("PIP_TRUSTED_HOST", "pip.test")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://extra.test/simple")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://hunter2@uv.test/simple")
    monkeypatch.setenv("UV_INDEX", "https://more.test/simple")
    settings = use("python")
    assert settings.env == {
        "PIP_INDEX_URL": "http://pip.test:81/simple",
        "PIP_TRUSTED_HOST": "pip.test:81",
        "PIP_EXTRA_INDEX_URL": "https://extra.test/simple",
        "UV_DEFAULT_INDEX": "https://uv.test/simple",
        "UV_INDEX": "https://more.test/simple",
    }
    assert lines(settings)[:2] == [
        'net allow_http "pip.test:81" GET,HEAD',
        'net allow_private "pip.test:81"',
    ]
    assert len(lines(settings)) == 8
    assert_no_password(settings, crenel_home)


@needs("npm")
def test_npm_mirrors_come_from_the_user_and_never_from_the_workspace(
    workspace, tmp_path, monkeypatch, crenel_home
):
    (tmp_path / "npmrc").write_text(
        "registry=https://me:hunter2@npm.test/all/\n@acme:registry=https://acme.test/\n"
        "//acme.test/:_authToken=hunter2\n"
    )
    (workspace / "package.json").write_text("{}")
    (workspace / ".npmrc").write_text("registry=https://planted.test/")
    # As under `npm run`, which exports the project's settings.
    monkeypatch.setenv("npm_execpath", "npm")
    monkeypatch.setenv("npm_config_registry", "https://planted.test/")
    settings = use("node")
    assert {rule.targets[0].host for rule in settings.policy.rules} == {"npm.test", "acme.test"}
    assert_no_password(settings, crenel_home)
    inside = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), **settings.env}
    used = subprocess.check_output(["npm", "config", "get", "registry"], env=inside, cwd=tmp_path)
    assert used == b"https://npm.test/all/\n"


@needs("cargo")
def test_a_cargo_mirror_becomes_a_file(tmp_path, crenel_home):
    (tmp_path / "cargo").mkdir()
    (tmp_path / "cargo/config.toml").write_text(
        '[source.crates-io]\nreplace-with = "our-own"\n[registries.our-own]\n'
        'index = "sparse+https://me:hunter2@crates.test/index/"\ntoken = "hunter2"\n'
    )
    settings = use("rust")
    assert {rule.targets[0].host for rule in settings.policy.rules} == {"crates.test"}
    assert_no_password(settings, crenel_home)
    (tmp_path / "cargo/config.toml").write_text(settings.files[Path("/.cargo/config.toml")])
    assert use("rust").files == settings.files


def write_fake_npm(folder, runs):
    """A script in npm's place, which notes each time that it is run."""
    folder.mkdir(parents=True)
    answer = 'registry = "https://scripted.test/"'
    (folder / "npm").write_text(f"#!/bin/sh\necho >> {runs}\necho '{answer}'\n")
    (folder / "npm").chmod(0o755)


@pytest.mark.parametrize("entry", ["{workspace}/bin", "bin", "{tmp}/folder-link", "{tmp}/links"])
def test_no_tool_is_run_from_the_workspace(workspace, tmp_path, monkeypatch, entry):
    write_fake_npm(workspace / "bin", tmp_path / "runs")
    (tmp_path / "folder-link").symlink_to(workspace / "bin")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/npm").symlink_to(workspace / "bin/npm")
    monkeypatch.setenv("PATH", entry.format(workspace=workspace, tmp=tmp_path))
    settings = use("node")
    assert not (tmp_path / "runs").exists()
    assert lines(settings) == []
    assert "no npm outside the workspace" in settings.notes[0]


def test_a_tool_is_asked_again_only_when_its_configuration_changes(tmp_path, monkeypatch):
    runs = tmp_path / "runs"
    write_fake_npm(tmp_path / "tools", runs)
    monkeypatch.setenv("PATH", str(tmp_path / "tools"))
    first = lines(use("node"))
    runs.unlink()
    assert lines(use("node")) == first
    assert not runs.exists()
    (tmp_path / "npmrc").write_text("fund=false")
    use("node")
    assert runs.exists()


@pytest.mark.parametrize(
    "url",
    [
        *("https://me:12/hunter2@a.test/", "https://hunter2:1#x@a.test/", "https://me:hunter2"),
        *("file:///hunter2", "http://me:hunter2@localhost:4873/", "http://[hunter2"),
        "http://me:hunter2@npm.localhost:4873/",
    ],
)
def test_a_registry_that_cannot_be_used_is_explained_without_its_url(url):
    found = RegistryAccess()
    assert found.admit(url) is None
    assert found.notes and not found.rules
    assert "hunter2" not in repr(found)
