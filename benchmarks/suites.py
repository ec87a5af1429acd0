"""Other projects that benchmarks run: how each is fetched and built, and how its tests are read.

A workspace starts as a copy of what was fetched. The scripts run there, with no network.
"""

import hashlib
import inspect
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from xml.etree import ElementTree

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "crenel-bench")
_CPYTHON = """
os posix socket subprocess signal pty tty termios ioctl fcntl select selectors poll
epoll openpty fork1 wait3 wait4 shutil tempfile glob pathlib posixpath stat fileio pwd grp getpass
resource mmap ssl time locale _locale zoneinfo uuid platform mimetypes httpservers urllib
urllib2_localnet multiprocessing_fork.test_processes multiprocessing_forkserver.test_manager
asyncio.test_subprocess asyncio.test_unix_events
asyncio.test_events asyncio.test_sock_lowlevel
"""
_PSUTIL = "connections contracts linux misc posix process process_all system unicode"
_DEBIAN_RELEASE = "bookworm"
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
_FAILED = re.compile(r"^(?:FAIL|ERROR): \w+ \(([\w.]+)\)", re.MULTILINE)
_TAP = re.compile(r"^(ok|not ok) \d+ (?:- )?(.*?)( # SKIP.*)?$", re.MULTILINE)


class Suite(NamedTuple):
    fetch: Callable[[Path], None]
    """Fills a new folder."""
    build: str
    run: str
    """A script that runs the parts named in its arguments."""
    parts: list[str]
    run_one: str
    """A script that runs the test named in $1, and prints why it failed or was skipped."""
    results: Callable[[Path, str], dict[str, str]]
    """Returns each test's result, given the workspace and the script's output."""


def fetched(name, fetch):
    """Returns the folder that `fetch` has filled, which is named for the code that pins it."""
    version = hashlib.sha256(inspect.getsource(fetch).encode()).hexdigest()[:12]
    if not (folder := CACHE / f"{name}-{version}").exists():
        print(f"fetching {name} into {folder}", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as partial:
            try:
                fetch(Path(partial, name))
            except (OSError, subprocess.CalledProcessError) as error:
                sys.exit(f"cannot fetch {name}: {error}")
            Path(partial, name).rename(folder)
    return folder


def _call(*argv, cwd=None):
    subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def _unpack(archive, folder):
    with tarfile.open(archive) as tar, TemporaryDirectory(dir=folder.parent) as unpacked:
        tar.extractall(unpacked, filter="data")
        next(Path(unpacked).iterdir()).rename(folder)


def _debian_source(package, folder):
    """Fetches an upstream archive with apt, from the machine's mirror and into lists of its own."""
    query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
    if not (mirrors := subprocess.check_output(query, text=True).split()):
        raise OSError("apt knows no Debian mirror. Run `apt-get update`")
    with TemporaryDirectory() as name:
        apt = Path(name)
        (apt / "lists/partial").mkdir(parents=True)
        line = f"deb-src [signed-by={_DEBIAN_KEYS}] {mirrors[0]} {_DEBIAN_RELEASE} main\n"
        (apt / "sources.list").write_text(line)
        places = {"Etc::SourceList": apt / "sources.list", "Etc::SourceParts": "-"}
        places |= {"State::Lists": apt / "lists", "Cache": apt}
        apt_get = ["apt-get", "-qq", *(f"-oDir::{key}={path}" for key, path in places.items())]
        _call(*apt_get, "update")
        _call(*apt_get, "source", "--download-only", package, cwd=apt)
        _unpack(next(apt.glob("*.orig.tar.gz")), folder)


def _fetch_cpython(folder):
    """Only checks for the tests, which come with the Python that runs this."""
    if not Path(sysconfig.get_path("stdlib"), "test/test_os.py").exists():
        raise OSError("this Python lacks its tests. Use one from pyenv, or your system's package")
    folder.mkdir()


def _python_source(name, version, folder):
    """Fetches a source distribution, and puts pytest into its `.tools`."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    with TemporaryDirectory() as saved:
        wanted = [f"--no-binary={name}", "--no-deps", f"{name}=={version}"]
        _call(*pip, "download", f"--dest={saved}", *wanted)
        _unpack(next(Path(saved).iterdir()), folder)
    tools = "pytest==8.3.5 pluggy==1.5.0 iniconfig==2.1.0 packaging==24.2 setuptools==78.1.1"
    _call(*pip, "install", "--no-deps", f"--target={folder}/.tools", *tools.split())


def _fetch_psutil(folder):
    _python_source("psutil", "7.0.0", folder)


def fetch_click(folder):
    _python_source("click", "8.1.8", folder)


def fetch_npm_tools(folder):
    """Makes a lock file for four common packages, and keeps each tarball in npm's `cache`."""
    packages = ["eslint@8.57.1", "express@4.21.2", "mocha@8.4.0", "typescript@5.6.3"]
    (project := folder / "project").mkdir(parents=True)
    options = ["--silent", "--ignore-scripts", "--no-audit", f"--cache={folder}/cache"]
    _call("npm", "install", *options, f"--prefix={project}", *packages)
    shutil.rmtree(project / "node_modules")


def _fetch_ws(folder):
    _debian_source("node-ws=8.11.0+~cs13.7.3-1", folder)
    tools = ["mocha@8.4.0", "bufferutil@4.0.8", "utf-8-validate@5.0.10"]
    with TemporaryDirectory(dir=folder.parent) as saved:
        _call("npm", "install", "--silent", "--ignore-scripts", f"--prefix={saved}", *tools)
        Path(saved, "node_modules").rename(folder / "node_modules")


def _junit(workspace, _output):
    if not (report := workspace / "junit.xml").exists():
        return {}
    results = {}
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        if not (name := case.get("name")):
            continue
        if module := case.get("classname"):
            path, _, group = module.rpartition(".")
            name = f"{path.replace('.', '/')}.py::{group}::{name}"
        if results.get(name) != "failed":
            failed = tags & {"failure", "error"}
            results[name] = "failed" if failed else "skipped" if "skipped" in tags else "passed"
    report.unlink()
    return results


def _regrtest(workspace, output):
    """Adds the tests with a failed subtest, which the report leaves without a name."""
    return _junit(workspace, output) | dict.fromkeys(_FAILED.findall(output), "failed")


def _tap(_workspace, output):
    return {
        name: "skipped" if skip else "passed" if verdict == "ok" else "failed"
        for verdict, name, skip in _TAP.findall(output)
    }


# On a terminal, which some tests need.
_REGRTEST = (
    "python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' "
    "python3 -m test --timeout=800 --junit-xml=junit.xml"
)
# No network namespace confines a vsock. Those of UDP-Lite crash their file if the kernel lacks it.
_LEFT_OUT = "-i 'ThreadedVSOCK*' -i '*UDPLITE*'"
_PYTEST = "PYTHONPATH=.tools:. python3 -m pytest -o addopts= -q -rs --junit-xml=junit.xml"
_MOCHA = "node_modules/.bin/mocha --exit --reporter=tap"

SUITES = {
    "cpython": Suite(
        _fetch_cpython,
        "true",
        f'{_REGRTEST} {_LEFT_OUT} -j4 -W "$@"',
        [f"test_{name}" for name in _CPYTHON.split()],
        # The module is the name's second part, with the third if that is a module too.
        f"""{_REGRTEST} -v -m "$1" $(echo "$1" | grep -oP '(?<=^test\\.)\\w+(\\.test_\\w+)?')""",
        _regrtest,
    ),
    "psutil": Suite(
        _fetch_psutil,
        "PYTHONPATH=.tools python3 setup.py build_ext --inplace",
        f'{_PYTEST} $(printf "psutil/tests/%s.py " "$@")',
        [f"test_{name}" for name in _PSUTIL.split()],
        f'{_PYTEST} "$1"',
        _junit,
    ),
    "ws": Suite(
        _fetch_ws,
        "npm rebuild --no-update-notifier --build-from-source "
        '--nodedir="$(dirname "$(realpath "$(command -v node)")")/.."',
        f"{_MOCHA} test/*.test.js",
        [],
        f'{_MOCHA} --fgrep="$1" test/*.test.js',
        _tap,
    ),
    "libuv": Suite(
        lambda folder: _debian_source("libuv1=1.44.2-1+deb12u1", folder),
        "cmake -B build && make -C build -j2 uv_run_tests_a",
        "build/uv_run_tests_a",
        [],
        'build/uv_run_tests_a "$1"',
        _tap,
    ),
}
