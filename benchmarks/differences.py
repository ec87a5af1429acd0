"""Runs other projects' tests outside and inside a sandbox, and lists each result that differs.

Exits with 1 if a run's summary leaves a difference unexplained.
"""

import argparse
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import NamedTuple

import docker

from support.backends import make_skeleton
from support.fixtures import CRENEL

from . import report
from .offline import leave_network
from .suites import SUITES, fetched

# Seconds after which a script is ended, and the tests that it has not reported count as absent.
PATIENCE = 1200
# Differences that are run again alone, for each suite and back end. More are only listed.
RERUN_LIMIT = 50
BUILD, ABSENT, UNEXPLAINED = "the build", "absent", "UNEXPLAINED"
# Stands for the workspace in the words before a command.
WORKSPACE = "{workspace}"

# Process 1 of the outside half. It reaps orphans, and ends a container that its client has left.
_INIT = ["sh", "-c", f'timeout --foreground -s KILL {PATIENCE} "$@"; exit $?', "init"]
# The summary's lines that explain nothing: headings, and those of any run that changed a file.
_ROUTINE = re.compile(r"crenel: (?:\d+ .*:$|review →|changed, and cannot be undone|full log →)")
_SUMMARY = re.compile(r"^crenel: run \w+ exited .*\n", re.MULTILINE)


class Outcome(NamedTuple):
    result: str
    said: list[str]
    """The summary's lines, but for the routine ones."""


class Pair(NamedTuple):
    """Holds the words that go before a command to run it outside, and on one back end."""

    outside: list[str]
    inside: list[str]


class Place:
    """Runs one suite's scripts in a workspace of its own: outside, or on one back end."""

    def __init__(self, name, suite, workspace, prefix, logs):
        self.name, self._suite, self._workspace = name, suite, workspace
        self._prefix, self._logs = prefix, logs

    def run_all(self, parts):
        """Builds the project and runs its tests. Returns the results, by name."""
        self._build = self._run_alone(BUILD, self._suite.build)
        printed = self._run("all", self._suite.run, *parts)[1]
        return {BUILD: self._build.result, **self._suite.results(self._workspace, printed)}

    def run_one(self, test):
        return self._build if test == BUILD else self._run_alone(test, self._suite.run_one)

    def _run_alone(self, test, script):
        status, printed, said = self._run(test, script, test)
        results = {BUILD: "failed" if status else "passed"}
        results |= self._suite.results(self._workspace, printed)
        summary = "".join(_SUMMARY.split(said)[1:]).splitlines()
        lines = [line.strip() for line in summary if not _ROUTINE.match(line)]
        return Outcome(results.get(test, ABSENT), lines)

    def _run(self, label, script, *arguments):
        """Returns a script's exit status, its output and Crenel's, and keeps both in a file."""
        prefix = [word.replace(WORKSPACE, str(self._workspace)) for word in self._prefix]
        argv = [*prefix, "sh", "-c", f"exec 2>&1; {script}", "sh", *arguments]
        # Files and not pipes, which a test's stray child would hold open.
        with TemporaryFile() as output, TemporaryFile() as errors:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            process = subprocess.Popen(argv, cwd=self._workspace, start_new_session=True, **streams)
            with suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            printed, said = map(_text_of, (output, errors))
        name = re.sub(r"[^\w.]+", "-", f"{label[-150:]}.{self.name}.log")
        (self._logs / name).write_text(printed + said)
        return process.wait(), printed, said


def main(arguments):
    options = _parse(arguments)
    sources = {name: fetched(name, SUITES[name].fetch) for name in options.suites}
    folder = Path(mkdtemp(prefix="crenel-differences-")).resolve()
    folder.chmod(0o755 if options.user else 0o700)
    pairs = _pairs(options.backend, options.user, folder / "home")
    leave_network()
    _set_environment(folder / "home", options.user)
    for number in (signal.SIGINT, signal.SIGQUIT):  # A background job starts with these ignored.
        signal.signal(number, signal.SIG_DFL)
    verdicts = Counter()
    for name, parts in options.suites.items():
        places = _places(name, sources[name], pairs, folder / name, options.user)
        verdicts += _compare(name, parts, places, folder / name)
        shutil.rmtree(folder / name / "workspaces", ignore_errors=True)
    shutil.rmtree(folder / "home")
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    print(f"\ndifferences: {counts or 'none'}. Each run's output is in {folder}")
    return 1 if verdicts[UNEXPLAINED] else 0


def _parse(arguments):
    parser = argparse.ArgumentParser("./dev bench differences", description=__doc__)
    subset = f"{', '.join(SUITES)}, or parts such as cpython:test_os,test_pty. The default is all"
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=subset)
    parser.add_argument("--backend", choices=("bubblewrap", "docker"), help="the default is both")
    parser.add_argument("--user", help="for root: who runs the tests")
    options = parser.parse_args(arguments)
    try:
        options.user = options.user and pwd.getpwnam(options.user)
    except KeyError:
        parser.error(f"there is no user {options.user}")
    if (os.getuid() == 0) != bool(options.user and options.user.pw_uid):
        parser.error("root, and only root, must name another user with --user")
    chosen = {}
    for name, _, parts in (word.partition(":") for word in options.suites or SUITES):
        if name not in SUITES or (parts and not SUITES[name].parts):
            parser.error(f"there is no such suite or part. Choose from: {subset}")
        chosen[name] = parts.split(",") if parts else SUITES[name].parts
    options.suites = chosen
    return options


def _pairs(wanted, user, home):
    """Returns a `Pair` for each back end. Docker's image borrows the host's tools."""
    as_user, pairs = [], {}
    uid, gid, groups = os.getuid(), os.getgid(), os.getgroups()
    if user:
        uid, gid, groups = user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid)
        as_user = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--init-groups"]
    crenel = [*as_user, *CRENEL, "run"]
    if wanted != "docker":
        alone = ["unshare", "--pid", "--fork", "--mount-proc", *(as_user or ["--map-current-user"])]
        pairs["bubblewrap"] = Pair([*alone, *_INIT], [*crenel, "--backend=bubblewrap", "--"])
    if wanted != "bubblewrap" and (image := _image()):
        tools = [f"{path}:{path}:ro" for path in {"/usr", sys.base_prefix}]
        shown = [*tools, *(f"{path}:{path}:ro" for path in ("/etc/passwd", "/etc/group"))]
        shown += [f"{path}:{path}" for path in (home / "container", WORKSPACE)]
        plain = [*as_user, "docker", "run", "--rm", "--network=none", f"--workdir={WORKSPACE}"]
        plain.append("--sysctl=net.ipv6.conf.lo.disable_ipv6=0")  # The host has `::1` too.
        plain += [f"--user={uid}:{gid}", *(f"--group-add={group}" for group in groups)]
        plain += [f"--env={each}" for each in ("PATH", "USER", "LANG", f"HOME={home}/container")]
        plain += [f"--volume={each}" for each in shown]
        flags = ["--backend=docker", f"--image={image}", *(f"--mount={each}" for each in tools)]
        pairs["docker"] = Pair([*plain, image, *_INIT], [*crenel, *flags, "--env=PATH", "--"])
    return pairs


def _image():
    try:
        if shutil.which("docker"):
            return make_skeleton(docker.from_env())
        report.missing("The `docker` command", "apt-get install docker.io")
    except docker.errors.DockerException:
        report.missing("A Docker engine", "start one, or set DOCKER_HOST")
    return None


def _set_environment(home, user):
    """Leaves what a plain login has, with a new home, and so Crenel's default settings."""
    engine = {name: value for name, value in os.environ.items() if name == "DOCKER_HOST"}
    (home / "container").mkdir(parents=True)
    _give(home, user)
    os.environ.clear()
    os.environ.update(
        engine,
        HOME=str(home),
        USER=(user or pwd.getpwuid(os.getuid())).pw_name,
        LANG="C.UTF-8",
        PATH=f"{sys.base_prefix}/bin:/usr/local/bin:/usr/bin:/bin",
    )


def _give(folder, user):
    if user:
        subprocess.run(["chown", "-hR", f"{user.pw_uid}:{user.pw_gid}", folder], check=True)


def _places(name, source, pairs, folder, user):
    """Makes the workspaces. Returns each back end's outside `Place`, followed by its inside one."""
    places = []
    for backend, pair in pairs.items():
        for label, prefix in ((f"outside {backend}", pair.outside), (backend, pair.inside)):
            workspace = folder / "workspaces" / str(len(places))
            _give(shutil.copytree(source, workspace, symlinks=True), user)
            places.append(Place(label, SUITES[name], workspace, prefix, folder))
    return places


def _compare(name, parts, places, folder):
    """Runs a suite in every place at once, prints the differences, and counts the verdicts."""
    with ThreadPoolExecutor() as pool:
        results = [*pool.map(lambda place: place.run_all(parts), places)]
    verdicts = Counter()
    for (outside, expected), (inside, found) in batched(zip(places, results, strict=True), 2):
        counts = ", ".join(f"{count} {kind}" for kind, count in Counter(expected.values()).items())
        print(f"\n{name}, {outside.name}: {counts}", flush=True)
        if expected[BUILD] != "passed" or len(expected) == 1:
            sys.exit(f"{name} does not build or run {outside.name}. See the output in {folder}")
        tests = [test for test in expected | found if found.get(test) != expected.get(test)]
        for number, test in enumerate(tests):
            is_rerun = number < RERUN_LIMIT
            verdict, said = _judge(test, outside, inside) if is_rerun else (UNEXPLAINED, [])
            verdicts[verdict] += 1
            wanted, result = expected.get(test, ABSENT), found.get(test, ABSENT)
            print(f"  {verdict}: {test}: {wanted} outside, {result} on {inside.name}")
            print("".join(f"      {line}\n" for line in said), end="", flush=True)
    return verdicts


def _judge(test, outside, inside):
    """Runs a test alone, so that what Crenel says is about it. Returns a verdict, and that."""
    expected, found = outside.run_one(test), inside.run_one(test)
    if found.result == expected.result != ABSENT:
        return "the same alone", []
    if found.said:
        return "explained", found.said
    return "passes only inside" if found.result == "passed" else UNEXPLAINED, []


def _text_of(file):
    file.seek(0)
    return file.read().decode(errors="replace")
