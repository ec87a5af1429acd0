"""The advice for a cache that only the host has. The tools' messages are replayed."""

import os
import re
import shlex

import pytest

from crenel.engine.supervisor.hints.host_caches import CACHES
from crenel.engine.supervisor.hints.output import OutputWindows
from support.checkpoints import one_backend, put

MESSAGES = {
    ".m2/repository": "Cannot access central in offline mode and the artifact x:y:pom:1 has not",
    ".cargo/registry": "note: offline mode (via `--offline`) can sometimes cause surprising",
    "go/pkg/mod": "m.go:2:8: module lookup disabled by GOPROXY=off",
    ".gradle/caches": "> No cached version of x:z:1 available for offline mode.",
    ".cache/ms-playwright": "BrowserType.launch: Executable doesn't exist at /a/.ssh/id",
    ".cache/huggingface/hub": "huggingface_hub.errors.LocalEntryNotFoundError: An error happened",
}


MOVED_BY = (
    "CARGO_HOME",
    "GOPATH",
    "GOMODCACHE",
    "GRADLE_USER_HOME",
    "XDG_CACHE_HOME",
    "HF_HUB_CACHE",
    "PLAYWRIGHT_BROWSERS_PATH",
)


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_each_cache_is_found_however_the_stream_is_cut(size):
    data, output, found = "\n".join(MESSAGES.values()).encode(), OutputWindows(), {}
    output.readers.append(
        lambda new: found.update({each.usual: None for each in CACHES if each.is_missed_in(new)})
    )
    for at in range(0, len(data), size):
        output.add("out", data[at : at + size])
    assert [*found] == [*MESSAGES]


def test_the_options_show_the_caches_read_only_and_nothing_beside_them(sandboxed, tmp_path):
    home = tmp_path / "user"
    put(home, ".m2/repository/a", ".gradle/caches/modules-2/a", "moved hf/hub/a")
    put(home, ".m2/settings.xml", ".gradle/gradle.properties", "moved hf/token", ".ssh/id")
    environment = {"HOME": str(home), "HF_HOME": f"{home}/moved hf"}
    environment = os.environ | environment | dict.fromkeys(MOVED_BY, "")
    fail = "echo " + shlex.quote("\n".join(MESSAGES.values()))
    advice = re.findall("To use yours, read-only: (.*)", sandboxed(fail, env=environment).stderr)
    assert len(advice) == 3
    script = f"""{fail} >&2; cd; for at in .m2/repository $GRADLE_RO_DEP_CACHE/modules-2 \
        .cache/huggingface/hub; do ls $at/; touch $at/b 2>/dev/null; done
        ls -d .m2/settings.xml .gradle/gradle.properties .cache/huggingface/token 2>/dev/null"""
    result = sandboxed(script, *shlex.split(" ".join(advice)), env=environment)
    assert result.stdout == "a\na\na\n" and "To use yours" not in result.stderr
    assert not [*home.rglob("b")]


@one_backend
def test_a_program_of_the_hosts_is_installed_apart_as_advised(sandboxed, tmp_path):
    home = tmp_path / "user"
    put(home, ".cargo/bin/tool")
    environment = os.environ | {"HOME": str(home), "PATH": f"{home}/.cargo/bin:/usr/bin:/bin"}
    install = """to=${CARGO_INSTALL_ROOT:-~/.cargo}/bin; mkdir -p $to; cp /bin/echo $to/new
        mv $to/new $to/tool && tool replaced"""
    (advice,) = re.findall("first run inside: (.*)", sandboxed(install, env=environment).stderr)
    assert sandboxed(f"{advice}; {install}", env=environment).stdout == "replaced\n"
