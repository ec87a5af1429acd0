"""Many short runs at once, with some supervisors killed. Exits with 1 if anything is left or wrong.

./dev bench soak --backend bubblewrap
./dev bench soak --backend docker --image IMAGE   # one with sh and sleep
"""

import argparse
import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import docker

from crenel.engine.audit.verify import verify_run
from crenel.engine.housekeeping.orphans import UNCLAIMED_SECONDS
from crenel.engine.sandbox.backends.docker.engine import LABEL
from crenel.engine.util import paths
from support.fixtures import CRENEL

from .scene import scene
from .timing import output

# Each run leaves a process behind on purpose, and gives a repository a setting that could name a
# program. Its request, if it has curl, is denied.
SCRIPT = """echo $0; sleep 600 & curl -s -o /dev/null http://soak.invalid/
    for _ in 1 2; do
        printf '[core]\\npager = unsafe\\n' >>$REPOSITORY/config; sleep 0.1
    done; exit 7"""
EXIT_CODE, CRENEL_FAILED = 7, 125
# No run takes nearly this long, and neither does the kernel or the engine to tidy up.
PATIENCE = 120


@dataclass
class Outcome:
    name: str
    killed: bool
    code: int | None
    stderr: str


class Soak:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.lifetime = 1.0

    def crenel(self, *arguments):
        return output([*CRENEL, *arguments])

    def run(self, number):
        options, name = self.options, f"soak-{number}"
        flags = [f"--backend={options.backend}", f"--name={name}", *options.run_options]
        flags += [f"--env=REPOSITORY={number % options.at_once}.git"]
        flags += [f"--image={options.image}"] if options.image else []
        client = subprocess.Popen(
            [*CRENEL, "run", *flags, "--", "sh", "-c", SCRIPT, name, str(self.scratch)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        supervisor, began = child_of(client), time.monotonic()
        doomed = supervisor is not None and (number + 1) % options.kill_every == 0
        # Squaring favours the start, which is brief but has the most stages.
        moment = random.Random(f"{options.seed} {number}").random() ** 2 * self.lifetime
        killed = doomed and kill_after(supervisor, moment)
        try:
            stderr = client.communicate(timeout=PATIENCE)[1]
        except subprocess.TimeoutExpired:
            client.kill()
            return Outcome(name, killed, None, client.communicate()[1])
        finally:
            if supervisor is not None:
                os.close(supervisor)
        if not killed:
            self.lifetime = time.monotonic() - began
        return Outcome(name, killed, client.returncode, stderr)

    def processes(self):
        """A sandbox's processes show the scratch folder in their mounts, and Crenel's in argv."""
        ours = Path("/proc/self/mountinfo").read_bytes()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                command, mounts = ((process / f).read_bytes() for f in ("cmdline", "mountinfo"))
                if command and bytes(self.scratch) in command + mounts * (mounts != ours):
                    yield f"process {process.name}: {command[:80]!r}"

    def containers(self):
        if self.options.backend == "docker":
            for found in docker.from_env().api.containers(all=True, filters={"label": LABEL}):
                if str(self.scratch) in str(found["Mounts"]):
                    yield f"container {found['Id'][:12]}, {found['State']}"

    def files(self):
        yield from (f"live folder {path.name}" for path in paths.live_dir("").glob("*"))
        yield from (f"private folder {path.name}" for path in paths.private_dir("").glob("*"))
        yield from (f"unfinished folder {path.name}" for path in paths.runs_dir().glob(".*"))
        yield from (f"socket {path}" for path in self.scratch.rglob("*") if path.is_socket())

    def changed_configs(self):
        configs = Path().glob("*.git/config")
        return [f"{config} was changed" for config in configs if "unsafe" in config.read_text()]

    def leftovers(self):
        """Processes must go by themselves. The rest is for the clean-up of any start."""
        unaided = settle(lambda: list(self.processes()), PATIENCE) + self.changed_configs()
        print(f"before the last clean-up: {[*self.containers(), *self.files()] or 'nothing left'}")

        def swept():
            self.crenel("logs", "prune")
            return [*self.containers(), *self.files()]

        began = time.monotonic()
        left = settle(swept, UNCLAIMED_SECONDS + PATIENCE)
        print(f"swept for {time.monotonic() - began:.0f} s")
        return unaided + left

    def check_records(self, outcomes):
        lines = self.crenel("list", "--all", "--output=json").splitlines()
        listed = {run["name"]: run for run in map(json.loads, lines)}
        if len(listed) != len(list(paths.runs_dir().iterdir())):
            yield "the list and the folders differ in number"
        tally = Counter()
        for outcome in outcomes:
            run = listed.pop(outcome.name, None)
            verdict = run and verify_run(paths.run_dir(run["id"])).verdict
            found = (outcome.killed, outcome.code, run and run["state"], verdict)
            tally[found] += 1
            if found not in ACCEPTED or "Traceback" in outcome.stderr:
                yield f"{outcome.name}: {found}\n{outcome.stderr}"
        yield from (f"a run that nobody started: {run}" for run in listed.values())
        print("runs  killed  exit  listed as  verdict")
        for (killed, code, state, verdict), count in tally.most_common():
            print(f"{count:4}  {killed!s:6}  {code!s:4}  {state or '-':9}  {verdict or '-'}")


ACCEPTED = {
    (False, EXIT_CODE, "exited", "intact"),
    (True, CRENEL_FAILED, None, None),  # Before there was a record.
    (True, CRENEL_FAILED, "crashed", "unsealed"),
    (True, CRENEL_FAILED, "exited", "unsealed"),  # Between the final metadata and the seal.
    (True, CRENEL_FAILED, "exited", "intact"),  # Between the seal and the word to the client.
    (True, EXIT_CODE, "exited", "intact"),
}


def child_of(client):
    """A pidfd, which can never come to mean another process."""
    children = Path(f"/proc/{client.pid}/task/{client.pid}/children")
    while client.poll() is None:
        with suppress(OSError, IndexError):
            return os.pidfd_open(int(children.read_text().split()[0]))
        time.sleep(0.01)
    return None


def kill_after(supervisor, seconds):
    time.sleep(seconds)
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(supervisor, signal.SIGKILL)
        return True
    return False


def settle(look, seconds):
    deadline = time.monotonic() + seconds
    while (found := look()) and time.monotonic() < deadline:
        time.sleep(5)
    return found


def main(arguments):
    parser = argparse.ArgumentParser("./dev bench soak", description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=("bubblewrap", "docker"), default="bubblewrap")
    parser.add_argument("--image")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=10)
    parser.add_argument("--kill-every", type=int, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("run_options", nargs="*", help="after --, more options for `crenel run`")
    options = parser.parse_args(arguments)
    with scene() as fresh:
        soak, began = Soak(options, fresh.folder), time.monotonic()
        fresh.configure("logs: {keep_runs: 1000000}\n")
        for number in range(options.at_once):
            output(["git", "init", "-q", "--bare", f"{number}.git"])
        with ThreadPoolExecutor(options.at_once) as pool:
            outcomes = list(pool.map(soak.run, range(options.runs)))
        seconds = time.monotonic() - began
        print(f"{options.runs} runs on {options.backend} in {seconds:.0f} s, seed {options.seed}")
        faults = [*soak.leftovers(), *soak.check_records(outcomes)]
    print(
        *faults or ["no process, container, socket or git setting is left, and every record holds"],
        sep="\n",
    )
    return bool(faults)
