"""Finds the package indexes of pip and uv."""

import json
import re
from urllib.parse import urlsplit

from ...model.trusted_exec import TrustedExecutables
from .access import RegistryAccess

TOOLS = ("python3", "uv")
VARIABLES = ("PIP_", "UV_", "PYENV_")
FILES = (
    *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf"),
    *("~/Library/Application Support/pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf"),
    *("/etc/uv/uv.toml", "~/.config/uv/uv.toml", "$XDG_CONFIG_HOME/uv/uv.toml"),
    *("$PIP_CONFIG_FILE", "$UV_CONFIG_FILE"),
)

# `pip config` shows neither the defaults nor which of its sources wins.
_ASK_PIP = """
import json
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
print(json.dumps([options.index_url, options.extra_index_urls, options.trusted_hosts,
                  PyPI.simple_url, PyPI.file_storage_domain]))
"""
_UV_INDEX = re.compile(r'given: Some\(\s*"([^"]*)".*?explicit: false,\s*default: (\w+)', re.DOTALL)


def find(programs: TrustedExecutables) -> RegistryAccess:
    found = RegistryAccess()
    _pip(programs, found)
    if programs.find("uv"):
        _uv(programs, found)
    else:
        # An image may have uv although the host has not.
        for pip, uv in (("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), ("PIP_EXTRA_INDEX_URL", "UV_INDEX")):
            found.env |= {uv: found.env[pip]} if pip in found.env else {}
    return found


def _pip(programs: TrustedExecutables, found: RegistryAccess) -> None:
    if not (answer := programs.output_of("python3", "-I", "-c", _ASK_PIP)[0]):
        return
    index, extras, trusted, default, downloads = json.loads(answer)
    if index.rstrip("/") == default:
        found.admit(default, mirror=False)
        found.admit(f"https://{downloads}", mirror=False)
    else:
        _admit_as(found, "PIP_INDEX_URL", [index])
    _admit_as(found, "PIP_EXTRA_INDEX_URL", extras)
    urls = map(urlsplit, " ".join(found.env.values()).split())
    if hosts := [url.netloc for url in urls if url.netloc in trusted or url.hostname in trusted]:
        found.env["PIP_TRUSTED_HOST"] = " ".join(hosts)


def _uv(programs: TrustedExecutables, found: RegistryAccess) -> None:
    settings = programs.output_of("uv", "pip", "install", "--offline", "--show-settings", "any")[0]
    listed = settings.partition("indexes: [")[2].partition("flat_index")[0].split(" Index {")
    indexes = [match.groups() for text in listed if (match := _UV_INDEX.search(text))]
    defaults = [url for url, is_default in indexes if is_default == "true"]
    _admit_as(found, "UV_DEFAULT_INDEX", defaults[:1])
    _admit_as(found, "UV_INDEX", [url for url, is_default in indexes if is_default == "false"])
    if not defaults:
        manual = programs.output_of("uv", "help", "pip", "install")[0]
        if match := re.search(r"--default-index <\w+>[^<]*<(https://[^>]+)>", manual):
            found.admit(match[1], mirror=False)


def _admit_as(found: RegistryAccess, variable: str, urls: list[str]) -> None:
    if admitted := list(filter(None, map(found.admit, urls))):
        found.env[variable] = " ".join(admitted)
