"""Takes a new supervisor process through the phases of a run's start, in order.

Every child is forked before there is an event loop, a database or a thread that stays. Each import
comes as late as it can, so that the other core is busy meanwhile: first with keys, then with init.
"""

import errno
import importlib
import os
import signal
import sys
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.settings import Settings
from ..guest.channel import Failed, MessageChannel
from ..guest.protocol import Terminal
from ..housekeeping import orphans
from ..process import spawn
from ..process.imports import frozen_imports
from ..process.spawn import StartProgress
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.monitor_process import start_monitor, start_spare
from .keys import make_keys

if TYPE_CHECKING:
    from ..credentials.runtime_secrets import HeldSecret
    from ..sandbox.sandbox import Sandbox

# Both processes need these, so they are imported once, before the fork.
_SHARED_WITH_MONITOR = (
    "ctypes",
    "sqlite3",
    "..guest.syscalls",
    "..record.redaction.secret_names",
    "..record.redaction.secret_patterns",
    "..workspace.checkpoints.history",
    "..workspace.files",
    "..workspace.private_folder",
    "..workspace.secrets.sightings",
)


def main(
    settings: Settings,
    fetched: "dict[str, HeldSecret]",
    terminal: Terminal | None,
    run_id: str,
    owner: MessageChannel,
) -> None:
    """Starts the run and supervises it. `owner` leads to the command that asked for the run."""

    def say(text: str) -> None:
        owner.send(StartProgress(text=text))

    all_settings = settings, *settings.zones
    sandboxes: list[Sandbox] = []
    try:
        # 1. Leave the user's session, and claim the run's live folder.
        os.setsid()
        os.chdir("/")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if sys.platform != "linux":  # It starts at 256 there, and no sandbox inherits it.
            spawn.raise_fd_limit()
        orphans.claim_live_folder(run_id)

        # 2. Set children to prepare the workspace and to make the keys.
        with frozen_imports():
            for name in _SHARED_WITH_MONITOR:
                importlib.import_module(name, __package__)
        backend = _overlay_backend(settings) if settings.isolate else ""
        monitor = start_monitor(settings, run_id, backend, say)
        keys = spawn.compute(partial(make_keys, run_id, settings.signing_key))

        # 3. Start each init, once the private git directories are made.
        with frozen_imports():
            from ..sandbox import sandbox as sandboxing
        git = cache(monitor.git_mounts)
        for each in all_settings:
            sandboxes.append(
                sandboxing.Sandbox(
                    each, run_id, say, git, lambda: keys().authority_pem, monitor.send_trees
                )
            )
        sandbox = sandboxes[0]
        start, connect = sandbox.start, sandbox.connect
        if settings.zones:
            from ..sandbox.group import connect_all, start_all

            start, connect = partial(start_all, sandboxes), partial(connect_all, sandboxes)
        start()

        # 4. Load the rest, and bind the published ports.
        with frozen_imports():
            from ..housekeeping import background
            from ..workspace.secrets.secret_files import SecretFiles
            from . import port_forward, preflight, recording, supervisor
            from .supervised_sandbox import PreparedSandbox
        ports = [port_forward.bind(each.ports) for each in all_settings]

        # 5. Wait for the first checkpoint, and only then for init: the check of a VM's shares
        # puts a file into the workspace for a moment.
        notes = monitor.wait_until_ready()
        connect()
        run_keys = keys()

        # 6. Start the last children. Then raise the limit, since each request in flight takes
        # two descriptors. The command keeps the user's own.
        housekeeper = background.start_if_due(
            settings.project.workspace, makes_copy=settings.isolate
        )
        if settings.isolate:
            start_spare(settings, backend and sandbox.backend_name)
        spawn.raise_fd_limit()

        # 7. Unlock the secrets, and open the record. A run that failed before this leaves nothing.
        credentials, redactor = preflight.preflight(
            [*zip(all_settings, sandboxes, strict=True)], fetched, say, attended=bool(terminal)
        )
        if any(each.backend.replicates for each in sandboxes):
            monitor.send_homes()
        report = monitor.early_events.append
        monitor.read_secret_files(SecretFiles(monitor.workspace, redactor.known, report))
        notes = [*preflight.secrets_note(redactor.known), *notes]
        notes += (f"zone {each.zone}: {note}" for each in settings.zones for note in each.notes)
        notes += (note for each in sandboxes for note in each.notes)
        recorder = recording.open_record(settings, run_id, sandbox, run_keys, redactor)

        # 8. Start the loop, which serves the sockets and launches the zones, then the command.
        prepared = [*map(PreparedSandbox, all_settings, sandboxes, credentials, ports)]
        supervisor.Supervisor(prepared, terminal, monitor, recorder, run_keys, owner).run(
            notes, housekeeper
        )
    except BaseException as error:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for sandbox in sandboxes:
            sandbox.backend.remove()
        paths.remove_tree(paths.live_dir(run_id))
        owner.send(Failed(error=_explained(error)))


def _overlay_backend(settings: Settings) -> str:
    """Names the back end that would mount a copy's overlay. None can if a zone sees the copy."""
    from ..sandbox.backends import candidates

    is_shared = any(zone.workspace != "none" for zone in settings.zones)
    first = candidates(settings)[0]
    return "" if is_shared or first.remote else first.name


def _explained(error: BaseException) -> str:
    if not isinstance(error, OSError):
        return str(error) if isinstance(error, CrenelError) else f"the supervisor failed: {error!r}"
    folder, file = paths.state_dir(), Path(str(error.filename))
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    if full or file.is_relative_to(folder) or folder.is_relative_to(file):
        return (
            f"cannot write the run's files in {folder}: {error.strerror}. "
            "Put that right, or set CRENEL_HOME to another folder"
        )
    return str(error)
