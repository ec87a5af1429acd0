"""Feeds the sources of hints while a run lasts, and gathers their lines when it ends."""

import os
from collections.abc import Callable, Iterable, Mapping

from ...config.settings import Settings
from ...control.summary import Blocked
from ...model.guest_paths import host_home
from ...record.events import CommandFields
from ...record.redaction.redactor import Redactor
from ...record.redaction.secret_names import head_of
from ...sandbox.sandbox import Sandbox
from ...util.text import first_few
from ..denials import DenialRecorder
from ..init_client import InitClient
from ..processes import ProcessRecorder
from .given_hints import worth_giving
from .host_only import HostOnlyHints
from .output import OutputWindow, OutputWindows
from .printed_addresses import PrintedAddresses
from .ssh import SshHints
from .unpublished_servers import UnpublishedServers

# Programs' names that are kept, and variables that are named.
_PROGRAM_LIMIT, _VARIABLES_SHOWN = 200, 5
# A full-screen program prints one of these when it finds no display, and goes on.
_SCREEN_WORDS = (b"X11", b"open display", b"DISPLAY")


class Hints:
    def __init__(
        self,
        settings: Settings,
        sandbox: Sandbox,
        init: InitClient,
        processes: ProcessRecorder,
        denials: DenialRecorder,
        redactor: Redactor,
        published: Mapping[int, int],
    ) -> None:
        """`published` has the sandbox's port for each of the host's, and may grow."""
        self._settings, self._sandbox = settings, sandbox
        self._denials, self._redactor = denials, redactor
        self._host_only = HostOnlyHints(
            init, processes, published, bool(sandbox.backend.image), settings.policy.zones
        )
        self._servers = UnpublishedServers(init, published.values())
        self._addresses = PrintedAddresses()
        self._ssh = SshHints(settings.git_ssh.hosts)
        processes.on_failure.append(self._ssh.command_failed)
        self.output = OutputWindows()
        self.output.readers += (denials.read, self._addresses.read, self._servers.read)
        self._programs: set[str] = set()
        self._failures: set[str] = set()
        """The names of the programs that failed, and the output's words about the screen."""
        processes.on_launch = lambda command: _note(self._programs, command)
        processes.on_failure.append(lambda command, _code: _note(self._failures, command))
        if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
            self.output.readers.append(self._find_screen)

    def warnings(
        self, failed: bool, blocked: Iterable[Blocked], name_of: Callable[[str], str]
    ) -> list[str]:
        """Returns the lines, redacted. `name_of` gives the name of a made-up address."""
        about_ssh = self._ssh.warnings(blocked)
        lines = about_ssh + self._host_only.warnings() + self._servers.warnings()
        state, twins = self._settings.project.state, self._host_only.about_second_servers()
        lines += worth_giving(state, twins, failed=failed, most=len(twins))
        if failed:
            lines += self._addresses.warnings(name_of)
        last_words = " ".join([*self._sandbox.command, self.output.last_words()]) if failed else ""
        lines += self._about_facilities(failed, last_words)
        lines += self._about_variables(failed, last_words)
        missed = self._sandbox.failed_lookups(everywhere=failed)
        own = self._sandbox.settings_of_its_own()
        if missed or own:
            from .missed_files import MissedFiles

            files = MissedFiles(self._settings, self._redactor, own)
            told = {*self._denials.paths, *([host_home() / ".ssh"] if about_ssh else [])}
            lines += files.warnings(missed, failed, told)
        return [*map(self._redactor.text, lines)]

    def _about_facilities(self, failed: bool, last_words: str) -> list[str]:
        if not (failed or self._failures):
            return []
        from .facilities import explain

        lines = explain(" ".join([*self._failures, last_words]))
        return worth_giving(self._settings.project.state, lines, failed=failed, most=len(lines))

    def _about_variables(self, failed: bool, last_words: str) -> list[str]:
        from .variables import missed_variables

        project, inside = self._settings.project, self._sandbox.environment
        searched = project.workspace if failed or self._failures else None
        missed = missed_variables(inside, self._programs, last_words, searched)
        if not (names := worth_giving(project.state, missed, failed=failed, most=_VARIABLES_SHOWN)):
            return []
        line = f"your {first_few(names, _VARIABLES_SHOWN)} did not go into the sandbox"
        line += f". If one is needed, pass it: -e {names[0]}"
        has_token = any(head_of(os.fsencode(name)) for name in names[:_VARIABLES_SHOWN])
        return [line + ". To keep a token from the command, see crenel grant --help" * has_token]

    def _find_screen(self, output: OutputWindow) -> None:
        if any(output.data.find(word, output.start) >= 0 for word in _SCREEN_WORDS):
            self._failures.add("DISPLAY")


def _note(names: set[str], command: CommandFields) -> None:
    """Adds the name that a program was started by, and that of the script which it is."""
    if len(names) < _PROGRAM_LIMIT:
        names.update(map(os.path.basename, (command["program"], *command["argv"][:1])))
