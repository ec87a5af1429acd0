"""Tries a back end with a real run, in a Crenel home and a workspace that are thrown away."""

import os
import select
import subprocess
from contextlib import nullcontext, suppress
from pathlib import Path

from ..config.user import user_layer
from ..control import sockets
from ..model.backends import BACKENDS
from ..process.spawn import SELF_ARGV
from ..record.chain.signing_key import KEY_VARIABLE
from ..sandbox import backends
from ..sandbox.backends.base import NoTrialRun, TrialRun
from ..sandbox.host_python import host_python
from ..sandbox.transport import START_TIMEOUT
from ..util import paths
from ..util.errors import CrenelError
from ..util.tempdir import scratch_folder
from . import probe
from .setup import Finding

# A trial that is cut short ends within seconds, and a person waits for that.
END_TIMEOUT = 15
_SUBJECT = "Trial run"

# What the probe reports: the finding if it works, and if it does not.
_FEATURES = {
    "proxy": (
        Finding("ok", "Proxy", "caught a request and denied it"),
        Finding("fail", "Proxy", "did not answer a request", "reinstall Crenel"),
    ),
    "seccomp": (
        Finding("ok", "seccomp notification", "any port is captured, and processes can be traced"),
        Finding(
            "warn",
            "seccomp notification",
            "not available. Processes are not traced, and programs that ignore the proxy "
            "variables reach ports 80 and 443 only. Before Linux 7.1, Unix sockets cannot be made",
            "use Linux 5.6 or later, outside any sandbox that has a seccomp listener of its own, "
            "with kernel.yama.ptrace_scope at 0 or 1",
        ),
    ),
    "sockets": (
        Finding("ok", "Host sockets", "the host's Unix sockets cannot be reached"),
        Finding("fail", "Host sockets", "a socket of the host was reached", "reinstall Crenel"),
    ),
}


def try_backend(name: str, *, is_optional: bool = False) -> list[Finding]:
    """Returns a back end's findings. The absence of one that is optional is no failure."""
    try:
        trial = backends.load(name).trial_run()
    except NoTrialRun as error:
        return [Finding("skip", _SUBJECT, f"not tried: {error.args[0]}", error.args[1])]
    except CrenelError as error:
        if is_optional:
            return [Finding("skip", "Engine", f"needed only to run in an image.\nHere {error}")]
        return [Finding("fail", "Engine", str(error))]
    return run_trial(name, trial)


def run_trial(name: str, trial: TrialRun) -> list[Finding]:
    try:
        with scratch_folder("doctor", trial.within) as scratch:
            working = _run(trial._replace(flags=[f"--backend={name}", *trial.flags]), scratch)
    except (CrenelError, OSError) as error:
        untried = Finding("skip", "Proxy, seccomp and host sockets", "not tried without a sandbox")
        return [Finding("fail", _SUBJECT, str(error)), untried]
    # No socket of the host is in a pod to begin with.
    tried = [each for each in _FEATURES if each != "sockets" or not BACKENDS[name].remote]
    features = (_FEATURES[each][each not in working] for each in tried)
    return [Finding("ok", _SUBJECT, f"{trial.subject} started and ended"), *features]


def _run(trial: TrialRun, scratch: Path) -> list[str]:
    """Runs the probe in a sandbox, and returns the names of the features that work."""
    (workspace := scratch / "workspace").mkdir()
    config = trial.config
    with suppress(CrenelError):  # A faulty config has a finding of its own.
        for image in user_layer().get("relay_image", ()):
            config += f"relay_image: '{image}'"
    paths.write_private(scratch / "home/config.yaml", config.encode())
    with _start(trial, workspace, scratch / "home") as run:
        try:
            assert run.stdout
            patience = START_TIMEOUT + trial.extra_seconds
            started = select.select([run.stdout], [], [], patience)[0] and run.stdout.readline()
            with sockets.listen(workspace / probe.OUTSIDE_SOCKET) if started else nullcontext():
                report, complaint = run.communicate("\n", timeout=START_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise CrenelError("it hung. See whether `crenel run -- true` does too") from None
        finally:
            _end(run)
    if run.returncode:
        raise CrenelError(complaint.replace("crenel: ", "").strip())
    return report.split()


def _end(run: subprocess.Popen[str]) -> None:
    """Ends the run, gracefully if it can, or its supervisor would write the scratch folder anew."""
    assert run.stdin
    run.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        run.wait(END_TIMEOUT)
    run.kill()


def _start(trial: TrialRun, workspace: Path, home: Path) -> subprocess.Popen[str]:
    command = [*(trial.python or host_python()[0]), "-c", Path(probe.__file__).read_text()]
    return subprocess.Popen(
        [*SELF_ARGV, "run", *trial.flags, "--", *command],
        cwd=workspace,
        env={**(trial.env or os.environ), "CRENEL_HOME": str(home), KEY_VARIABLE: ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    )
