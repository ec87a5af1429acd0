"""A run's sandbox, from the choice of a back end to the command's start."""

import os
import socket
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..config.settings import BackendName, SandboxSettings, Terminal
from ..credentials.git_helper import git_helpers
from ..model import guest_paths
from ..model.mount import Mount
from ..process.imports import frozen_imports
from ..record.schema import Stream
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.monitor_process import GitMounts
from . import fs_rules, generated_files, java_truststore, limits, mount_plan
from .backend import Backend, BackendUnavailable
from .case_aliases import CaseAliasMounts
from .environment import environment
from .host_python import init_command


class Launched(NamedTuple):
    inputs: list[int]
    outputs: dict[Stream, int]
    """As `guest.job.Streams` has them."""
    listeners: list[socket.socket]
    """On the usual ports, only where the kernel cannot redirect connections."""


class Sandbox:
    """Made in steps, so that the supervisor does its own set-up while init starts."""

    def __init__(
        self,
        settings: SandboxSettings,
        run_id: str,
        progress: Callable[[str], None],
        git: Callable[[], GitMounts],
    ) -> None:
        """`git` waits for the private git directories."""
        self.began = time.time()
        self._settings = settings
        self._run_id = run_id
        self._progress = progress
        self._live = paths.live_dir(run_id)
        self._failures: list[str] = []
        self._candidates = _candidates(settings)
        self._git_helpers = git_helpers(settings.grants)
        self.home = (self._live if settings.fresh_home else settings.project.state) / "home"
        self._backend: Backend | None = None
        self._git = cache(git)

    @property
    def backend(self) -> Backend:
        assert self._backend
        return self._backend

    def start(self, authority: Callable[[], bytes]) -> None:
        """`authority` waits for the run's certificate, and is called only if that is needed now."""
        self._attempt(lambda: self._start_next(authority))

    def connect(self, authority: bytes) -> None:
        """Waits until init is ready for the command."""
        if self.backend.name == "bubblewrap":
            self._complete(authority)
        self._attempt(self._greet, before_retry=lambda: self.start(lambda: authority))

    def launch(self, terminal: Terminal | None) -> Launched:
        umask = os.umask(0o077)
        self.channel.send(
            "launch",
            argv=self.command,
            env=self.environment,
            cwd=str(self._settings.project.workspace),
            umask=umask,
            memory_limited=bool(self._settings.memory),
            authority=str(guest_paths.AUTHORITY),
            user=(os.getuid(), os.getgid()),
            terminal=terminal and terminal._asdict(),
            orders=fs_rules.orders(self._settings),
        )
        report = self.channel.receive()
        if report["kind"] == "failed":
            raise CrenelError(f"the sandbox cannot start the command: {report['error']}")
        fds = iter(report["fds"])
        inputs = [next(fds) for _ in range(report["inputs"])]
        outputs = {name: next(fds) for name in report["outputs"]}
        return Launched(inputs, outputs, [socket.socket(fileno=fd) for fd in fds])

    def remove(self) -> None:
        if self._backend:
            self._backend.remove()

    def _attempt(
        self, step: Callable[[], None], before_retry: Callable[[], None] = lambda: None
    ) -> None:
        while True:
            try:
                return step()
            except BackendUnavailable as error:
                self.remove()
                self._failures.append(str(error))
                if not self._candidates:
                    raise CrenelError(self._no_backend()) from None
                self._progress(f"{error}\nTrying Docker instead")
            before_retry()

    def _no_backend(self) -> str:
        if self._settings.backend == "bubblewrap":
            return f"{self._failures[0]}\nOr use --backend docker"
        if len(self._failures) == 1:
            return self._failures[0]
        return f"no back end works, so nothing was run. Besides bubblewrap, {self._failures[-1]}"

    def _start_next(self, authority: Callable[[], bytes]) -> None:
        settings = self._settings
        self._backend = backend = self._make(self._candidates.pop(0))
        self.command = list(settings.command or backend.default_command)
        if not self.command:
            raise CrenelError("no command was given. Try `crenel run -- COMMAND`")
        self.environment = environment(backend.environment, settings.env, self._run_id)
        init, own = init_command()
        files = dict(settings.files)
        if self._git_helpers and backend.name == "bubblewrap":
            # Git reads this one under `env -i` too. An image has its own, which must stay.
            files[Path("/etc/gitconfig")] = self._git_helpers
        own += generated_files.prepare(
            self._live / "shared", files, java_truststore.store_places(backend)
        )
        own.append(Mount(paths.make_private(self.home), guest_paths.HOME, read_only=False))
        self.mounts = mount_plan.plan(settings, backend.mounts, own, self._live, self._git())
        if backend.name == "docker":  # A VM would go on showing these files as it first saw them.
            self._complete(authority())
        self._spellings = CaseAliasMounts(self.mounts, self._git())
        self._init = init
        backend.start(init, self._spellings.mounts(), self._live)

    def _complete(self, authority: bytes) -> None:
        generated_files.complete(
            self._live / "shared", authority, self._git().config + self._git_helpers
        )

    def _make(self, name: BackendName) -> Backend:
        if name == "docker":
            with frozen_imports():
                from .docker import Docker

            return Docker(self._settings, self._run_id, self._progress)
        from .bubblewrap import Bubblewrap

        return Bubblewrap(self._settings)

    def _greet(self) -> None:
        self.channel, self.resolver, self.listener = self.backend.connect()
        if self._spellings.close_detours(self.channel, mount_plan.empty_folder(self._live)):
            self.remove()
            self._backend = self._make(self.backend.name)
            self.backend.start(self._init, self._spellings.mounts(), self._live)
            self.channel, self.resolver, self.listener = self.backend.connect()
        self._spellings.check(self.channel, self._progress)


def _candidates(settings: SandboxSettings) -> list[BackendName]:
    if settings.backend == "docker" or settings.image or settings.dockerfile:
        return ["docker"]
    if sys.platform != "linux":
        if settings.backend:
            raise CrenelError("bubblewrap is for Linux only. Use --backend docker")
        return ["docker"]
    if names := limits.asked(settings):
        raise CrenelError(
            f"bubblewrap cannot enforce a limit on {' or '.join(names)}. Use Docker "
            "(--image IMAGE, or --backend docker), or drop the limit"
        )
    return [settings.backend] if settings.backend else ["bubblewrap", "docker"]
