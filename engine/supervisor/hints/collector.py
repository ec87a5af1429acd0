"""Feeds the sources of hints while a run lasts, and gathers their lines when it ends."""

from collections.abc import Callable, Iterable

from ...config.settings import Settings
from ...control.summary import Blocked
from ...record.redaction.redactor import Redactor
from ...sandbox.sandbox import Sandbox
from ..denials import DenialRecorder
from ..init_client import InitClient
from ..processes import ProcessRecorder
from .host_only import HostOnlyHints
from .output import OutputWindows
from .printed_addresses import PrintedAddresses
from .ssh import SshHints
from .unpublished_servers import UnpublishedServers


class Hints:
    def __init__(
        self,
        settings: Settings,
        sandbox: Sandbox,
        init: InitClient,
        processes: ProcessRecorder,
        denials: DenialRecorder,
        redactor: Redactor,
    ) -> None:
        self._settings, self._sandbox = settings, sandbox
        self._denials, self._redactor = denials, redactor
        published = [outer for outer, _ in settings.ports]
        self._host_only = HostOnlyHints(init, processes, published, bool(sandbox.backend.image))
        self._servers = UnpublishedServers(init, [inner for _, inner in settings.ports])
        self._addresses = PrintedAddresses()
        self._ssh = SshHints(settings.git_ssh.hosts)
        processes.on_failure.append(self._ssh.command_failed)
        self.output = OutputWindows()
        self.output.readers += (denials.read, self._addresses.read, self._servers.read)

    def warnings(
        self, failed: bool, blocked: Iterable[Blocked], name_of: Callable[[str], str]
    ) -> list[str]:
        """Returns the lines, redacted. `name_of` gives the name of a made-up address."""
        lines = self._ssh.warnings(blocked) + self._host_only.warnings() + self._servers.warnings()
        if failed:
            from .last_words import explain

            lines += self._addresses.warnings(name_of)
            text = " ".join([*self._sandbox.command, self.output.last_words()])
            lines += explain(text, self._sandbox.environment)
        if missed := self._sandbox.failed_lookups():
            from .missed_files import MissedFiles

            files = MissedFiles(self._settings, self._redactor)
            lines += files.warnings(missed, failed, self._denials.paths)
        return [*map(self._redactor.text, lines)]
