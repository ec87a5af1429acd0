import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from crenel.engine.config.options import OPTIONS
from crenel.engine.config.settings import KubernetesSettings, Settings
from crenel.engine.model.mount import Mount
from crenel.engine.util.errors import CrenelError
from support.policies import http, lines, run_settings


@pytest.mark.parametrize("before", [["--"], [], ["--trust"], ["-e", "A=1", "--trust", "--"]])
@pytest.mark.parametrize(
    "command",
    [
        ["ls", "-l"],
        ["sh", "--", "", "a!b", 'it\'s "x"', "two\nlines", "--", "--trust", "-h", "--name=x", "-e"],
    ],
)
def test_the_command_arrives_unchanged(before, command):
    settings = run_settings(*before, *command)
    assert (settings.command, settings.name) == (tuple(command), None)


def test_only_the_first_separator_is_taken():
    assert run_settings("--", "--", "x").command == ("--", "x")
    assert run_settings("--").command == ()


def test_flags(workspace, monkeypatch):
    monkeypatch.setenv("COPIED", "from the host")
    monkeypatch.delenv("ABSENT", raising=False)
    (workspace / "data").mkdir()
    (workspace / "link").symlink_to("data")
    settings = run_settings(
        *("--allow", "A.test:81", "--rule", "net deny b.test", "--name", "n", "--fresh-home"),
        *("-e", "A=b=c", "-e", "EMPTY=", "-e", "COPIED", "-e", "ABSENT", "-p", "8080:80"),
        *("-m", "link://x/../data/:ro", "--add-host", "DB.test:[::1]", "--ask-timeout", "1.5"),
    )
    assert lines(settings) == ['net allow_http "a.test:81"', 'net deny "b.test"']
    assert settings.env == {"A": "b=c", "EMPTY": "", "COPIED": "from the host"}
    assert settings.notes == ("ABSENT is not set, so it is not copied",)
    assert settings.mounts == (Mount(workspace / "data", Path("/data"), True),)
    assert (settings.add_hosts, settings.ports) == ({"db.test": "::1"}, ((8080, 80),))
    assert (settings.name, settings.fresh_home, settings.ask_timeout) == ("n", True, 1.5)


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("-m", "missing:/x", "does not exist"),
        ("-m", ".:relative", "starts with /"),
        ("-m", ".:/x:readonly", "SOURCE:TARGET"),
        ("-p", "0.0.0.0:80:80", "loopback"),
        ("-e", "=x", "KEY=VALUE"),
        ("--ask-timeout", "nan", "seconds"),
        ("--ask-timeout", "0", "seconds"),
        ("--unlisted", "alow", "Did you mean allow"),
        ("--add-host", "a.test:b.test", "NAME:ADDRESS"),
        ("--add-host", "localhost:127.0.0.1", "meaning of its own"),
        ("--dockerfile", "missing", "cannot read"),
        ("--image", "a b", "not the name of an image"),
        ("--rule", "fs hide .env", "unknown action"),
        ("--use", "gthub", "Did you mean github"),
        ("--use", "a b", "name of one fragment"),
    ],
)
def test_a_bad_flag_is_named(flag, text, cause):
    with pytest.raises(CrenelError, match=f"^{flag}: .*{cause}"):
        run_settings(flag, text)


@pytest.mark.parametrize("source", ["data", "data/keys", "data/../private"])
def test_a_flag_follows_no_link_out_of_the_workspace(workspace, tmp_path, source):
    (tmp_path / "private/keys").mkdir(parents=True)
    (workspace / "data").symlink_to(tmp_path / "private")
    with pytest.raises(CrenelError, match="link out of the workspace"):
        run_settings("-m", f"{source}:/data")
    assert run_settings("-m", "../private:/data").mounts[0].source == tmp_path / "private"


def test_a_name_for_the_hosts_loopback_opens_only_the_port_of_its_rule():
    named = ("--add-host", "db.test:127.0.0.1")
    assert run_settings(*named).policy.decide(http("db.test:8000")).action == "unlisted"
    rules = run_settings(*named, "--allow", "db.test:8000").policy
    places = ["db.test:8000", "db.test:8001", "db.test:80", "localhost:8000", "127.0.0.1:8000"]
    assert [rules.decide(http(place)).action for place in places] == ["allow"] + ["unlisted"] * 4


def test_every_key_has_its_field():
    names = {field.name for field in fields(Settings)} | {"trusted_keys"}
    names |= {f"kubernetes.{name}" for name in KubernetesSettings._fields}
    assert {key.field for key in OPTIONS.values()} <= names


def test_nothing_heavy_is_imported_when_there_is_no_file():
    program = """
import argparse, sys
from crenel.app.run_options import add_run_options, settings_from
parser = argparse.ArgumentParser()
add_run_options(parser)
settings_from(parser.parse_args(["--allow", "a.test", "true"]))
print(*sorted({"ruamel", "idna", "publicsuffixlist", "difflib"} & set(sys.modules)), end="")
"""
    assert subprocess.check_output([sys.executable, "-I", "-c", program], text=True) == ""
