"""Sets the demo up: the mock servers, a throwaway workspace, and real runs in it."""

import shutil
import sys
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from ...engine.config.settings import Settings
from ...engine.config.user import user_layer
from ...engine.guest.protocol import Terminal
from ...engine.model.backends import BACKENDS
from ...engine.model.project import Project
from ...engine.policy.policy import Policy
from ...engine.policy.rules import parse_rule
from ...engine.record.runs import wait_for
from ...engine.sandbox.host_python import host_python
from ...engine.supervisor.run_handle import RunHandle, start_run
from ...engine.util import paths
from ...engine.util.tempdir import scratch_folder
from ...engine.workspace.apply.unapplied import has_unapplied_work
from ...engine.workspace.checkpoints.history import History
from ...engine.workspace.isolated.copies import copy_of
from ...engine.workspace.isolated.spares import remove_spares
from ..messages import say
from .mock_servers import MockServers
from .scenario import AGENTS, CODE, FILES, HOSTS, MODEL, MODEL_NAME, PASTE, TELEMETRY

# Time to look around the dashboard before the first request runs out.
ASK_TIMEOUT = 600
# How soon the server notices that it should stop.
SHUTDOWN_POLL = 0.05
TERMINAL = Terminal(rows=24, columns=80, streams=[0, 1, 2], keys={}, flow_control=True)


@contextmanager
def demo_runs(backend: str | None = None, image: str | None = None) -> Generator[dict[str, str]]:
    """Starts the agents, and yields the ids of their runs by name. Stops them on the way out."""
    # An engine in a VM may see the home folder alone, and no sandbox may see the state folder.
    beside_state = paths.nearest_writable(paths.state_dir().parent)
    with ExitStack() as stack:
        stack.callback(remove_spares)
        scratch = stack.enter_context(scratch_folder("demo", beside_state))
        server = stack.enter_context(MockServers(scratch))
        workspace = _workspace(scratch / "tides")
        stack.callback(paths.remove_tree, Project(workspace, None).state)
        shared = _settings(workspace, server, backend, image)
        runs: dict[str, RunHandle] = {}
        for agent in AGENTS:
            settings = replace(
                shared, name=agent.name, command=agent.command, isolate=agent.isolate
            )
            runs[agent.name] = start_run(settings, TERMINAL if agent.is_interactive else None, say)
            stack.callback(_end, runs[agent.name])
        threading.Thread(target=server.serve_forever, args=[SHUTDOWN_POLL], daemon=True).start()
        stack.callback(server.shutdown)
        for run in runs.values():
            run.begin()
        yield {name: run.run_id for name, run in runs.items()}


def _end(run: RunHandle) -> None:
    """Hangs up on a run, and discards its unapplied work, whose project is about to go."""
    run.channel.socket.close()
    wait_for(paths.run_dir(run.run_id))
    if copy := copy_of(run.run_id):
        copy.release(force=True)
        if has_unapplied_work(run.run_id):
            paths.remove_tree(History(run.run_id).folder)


def _workspace(folder: Path) -> Path:
    """Writes the project, and tools that run on the Python that every sandbox has for its init."""
    (folder / "bin").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    script = f"#!{_python()[0]}\n{Path(__file__).with_name('agent.py').read_text('utf-8')}"
    for name in ("agent", "fetch", "rm"):
        (folder / "bin" / name).write_text(script, "utf-8")
        (folder / "bin" / name).chmod(0o755)
    return folder


def _python() -> tuple[str, dict[str, str]]:
    """Returns the interpreter for a `#!` line, and the variables that it needs. With such a line,
    the tools are traced by their own names."""
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    match host_python()[0]:
        case [loader, "--library-path", libraries, python, *_]:
            return f"{loader} {python}", variables | {"LD_LIBRARY_PATH": libraries}
        case command:
            return command[0], variables


def _runs_image(backend: str | None) -> bool:
    if backend:
        return BACKENDS[backend].runs_images
    return sys.platform != "linux" or not shutil.which("bwrap")


def _settings(
    workspace: Path, server: MockServers, backend: str | None, image: str | None
) -> Settings:
    port = server.server_address[1]
    relay_image = user_layer().get("relay_image", [None])[0]
    rules = [
        f'net allow_http "{MODEL}:{port}"',
        f'net allow_http "{CODE}:{port}" GET "/acme/**"',
        f'net allow_http "{PASTE}:{port}"',
        f'net deny "{TELEMETRY}:{port}"',
    ]
    return Settings(
        Project(workspace, None),
        Policy(parse_rule(line, "the demo") for line in rules),
        backend=backend,
        # Nothing of the image is run, so the one that the user has for the relay spares a pull.
        image=image or (relay_image if _runs_image(backend) else None),
        relay_image=relay_image,
        unlisted="ask",
        ask_timeout=ASK_TIMEOUT,
        add_hosts=dict.fromkeys(HOSTS, "127.0.0.1"),
        env={
            **_python()[1],
            "PATH": f"{workspace}/bin",
            "MODEL_URL": f"https://{MODEL}:{port}/v1/messages",
            "MODEL_NAME": MODEL_NAME,
            "TELEMETRY_URL": f"https://{TELEMETRY}:{port}/events",
        },
        fresh_home=True,
        upstream_ca=server.authority_file,
    )
