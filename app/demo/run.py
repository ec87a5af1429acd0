"""Sets the demo up: the mock servers, a throwaway workspace, and a real run in it."""

import shutil
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...engine.config.settings import Settings
from ...engine.config.user import user_layer
from ...engine.control import client
from ...engine.model.backends import BACKENDS
from ...engine.model.project import Project
from ...engine.policy.policy import Policy
from ...engine.policy.rules import parse_rule
from ...engine.record.runs import wait_for
from ...engine.sandbox.host_python import host_python
from ...engine.supervisor.run_handle import start_run
from ...engine.util import paths
from ...engine.util.tempdir import scratch_folder
from ..messages import say
from .mock_servers import MockServers
from .scenario import CODE, COMMAND, FILES, HOSTS, MODEL, MODEL_NAME, NAME, TELEMETRY

# Time to look around the dashboard before the first request runs out.
ASK_TIMEOUT = 600
# How soon the server notices that it should stop.
SHUTDOWN_POLL = 0.05


@contextmanager
def demo_run(backend: str | None = None, image: str | None = None) -> Generator[str]:
    """Yields the id of a run that will soon ask for two hosts. Stops it on the way out."""
    # An engine in a VM may see the home folder alone, and no sandbox may see the state folder.
    beside_state = paths.nearest_writable(paths.state_dir().parent)
    with scratch_folder("demo", beside_state) as scratch, MockServers(scratch) as server:
        workspace = _workspace(scratch / "tides")
        run = start_run(_settings(workspace, server, backend, image), None, say)
        threading.Thread(target=server.serve_forever, args=[SHUTDOWN_POLL], daemon=True).start()
        try:
            run.begin()
            yield run.run_id
        finally:
            with suppress(client.NotRunning):
                client.stop(run.run_id)
            wait_for(paths.run_dir(run.run_id))
            server.shutdown()
            paths.remove_tree(Project(workspace, None).state)


def _workspace(folder: Path) -> Path:
    """Writes the project, and tools that run on the Python that every sandbox has for its init."""
    (folder / "bin").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    script = f"#!{_python()[0]}\n{Path(__file__).with_name('agent.py').read_text('utf-8')}"
    for name in ("agent", "fetch"):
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
        f'net deny "{TELEMETRY}:{port}"',
    ]
    return Settings(
        Project(workspace, None),
        Policy(parse_rule(line, "the demo") for line in rules),
        command=COMMAND,
        name=NAME,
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
