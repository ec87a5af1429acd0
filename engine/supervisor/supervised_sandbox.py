"""Wires up what the supervisor has for each sandbox: the command's own, and each zone's."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..approvals.authorizer import Authorizer
from ..config.settings import Settings
from ..guest.protocol import GetWork, Interrupted, Launched, Terminal, Work
from ..model.zones import MAIN
from ..process.imports import frozen_imports
from ..record import events
from ..record.spans import OpenSpan
from ..sandbox.sandbox import Sandbox
from .console import Console, readable
from .denials import DenialRecorder
from .exec_server import ExecServer
from .hints.collector import Hints
from .init_client import InitClient
from .outages import OutageRecorder
from .port_forward import PortForwarder, PublishedPorts
from .processes import ProcessRecorder
from .proxy_listener import ProxyListener
from .recording import record_grants
from .run_context import RunContext
from .work_log import WorkLog

if TYPE_CHECKING:
    from ..credentials.runtime_secrets import Credential
    from ..llm.observer import ModelObserver
    from ..llm.tool_calls import ToolListener
    from ..proxy.dns import FakeIpResolver
    from ..proxy.server import Proxy


class PreparedSandbox(NamedTuple):
    """A sandbox whose init is ready, with all that it alone is given."""

    settings: Settings
    sandbox: Sandbox
    credentials: "Sequence[Credential]"
    ports: PublishedPorts


class SupervisedSandbox:
    """Has its own rules, answers, proxy and credentials, so that no other sandbox can use them."""

    def __init__(
        self, run: RunContext, prepared: PreparedSandbox, terminal: Terminal | None = None
    ) -> None:
        settings, sandbox, self._credentials, ports = prepared
        self.run, self.settings, self.sandbox, self._terminal = run, settings, sandbox, terminal
        self.name = settings.zone
        self.is_main = self.name in (None, MAIN)
        self.recorder = recorder = (
            run.recorder if self.is_main else run.recorder.for_zone(str(self.name))
        )
        self.span = OpenSpan("container/wait" if self.is_main else "zone/run")
        self.writes_workspace = _writes_workspace(settings)
        self.has_ended = False
        record_grants(recorder, settings)
        self.tool_listener: ToolListener | None = None
        self.on_models: Callable[[ModelObserver], None] = lambda _models: None
        self.init = init = InitClient(sandbox.init.channel)
        self.processes = processes = ProcessRecorder(recorder, self.span.id, init)
        self.denials = denials = DenialRecorder(settings, sandbox, recorder, processes, init)
        self.outages = OutageRecorder(recorder, sandbox.init.notices)
        self.ports = PortForwarder(ports, recorder, init)
        self.execs = ExecServer(recorder, init, processes, str(sandbox.cwd))
        self.outages.on_change.append(self.execs.tell_of_connection)
        published = self.ports.published
        self.hints = Hints(
            settings, sandbox, init, processes, denials, recorder.redactor, published
        )
        self._ssh_agent = None
        self._about_ssh: list[str] = []
        if settings.ssh:
            from .ssh_agent import SshAgentProxy

            self._ssh_agent = SshAgentProxy(settings.ssh, recorder, init)
        relayed = sandbox.init.relayed
        self.work = WorkLog(lambda: init.tell(GetWork()), relayed=relayed)
        init.subscribe(Work, self.work.add)
        self.console = Console(
            recorder, terminal, init, relayed=relayed, reads_screen=settings.screen
        )
        if self.is_main:  # The hints name the flags of `run`, which do nothing for a zone.
            self.console.on_output = self.hints.output.add
        self.stdio_server = None
        if settings.stdio:
            from .zones.stdio_server import StdioServer

            self.stdio_server = StdioServer(self)
        self.authorizer = Authorizer(settings, recorder, run.can_answer, run.question_ids)
        self.proxy = ProxyListener(self._make_proxy, settings, recorder, init)
        self.proxy.on_change = self.ports.on_change = lambda: run.on_change()
        run.sandboxes[self.name or MAIN] = self

    def named(self, line: str) -> str:
        """Returns a line for the user, with the zone that it is about unless that is `main`."""
        return line if self.is_main else f"zone {self.name}: {line}"

    async def launch(self) -> Launched:
        """Starts the command. `serve` must follow in the same turn of the loop."""
        self.work.begin()
        self.sandbox.launch(self._terminal)
        channel = self.sandbox.init.channel
        # An outage may delay the answer, and so may files of secrets that must be read first.
        if self.sandbox.init.relayed and not channel.ready():
            try:
                await readable(channel.socket.fileno())
            finally:
                channel.socket.setblocking(True)
        return self.sandbox.wait_for_launch()

    def serve(self, launched: Launched, *, close_stdin: bool) -> None:
        """Begins to take the reports, output and connections of a command that has started."""
        variables = self.sandbox.environment
        self.recorder.event(events.RunEnvironment(msg="sandbox environment", vars=variables))
        inputs, outputs, listeners = launched.split()
        self.init.start()
        if self._ssh_agent:
            self._ssh_agent.start()
        self.proxy.listen(self.sandbox.init.resolver, self.sandbox.init.listener)
        self.proxy.listen_fallback_ports(listeners)
        if self.is_main and self._expects_requests():  # Few zones make any.
            self.proxy.warm_up_soon(is_agent=bool(self.settings.agent))
        if not launched.captures:
            self.denials.warn_of_no_tracing()
        self.console.start(inputs, outputs, close_stdin=close_stdin)
        self.ports.start()

    async def close(self) -> None:
        """Records what was still open when the sandbox ended."""
        self.work.end()
        if self.sandbox.init.notices and not self.init.has_started:  # No work is worth a wait.
            self.sandbox.init.channel.send_unless_gone(Interrupted())
        await self.console.drain()
        self.execs.close()
        if self.stdio_server:
            await self.stdio_server.stop()
        self._about_ssh = self._ssh_agent.close() if self._ssh_agent else []
        await self.proxy.settle()
        self.has_ended = True
        self.authorizer.close("run" if self.is_main else "zone")
        await self.proxy.close()
        self.hints.output.close()
        self.denials.close()
        self.processes.close()
        await self.console.finish_recording()
        self.ports.close()

    def warnings(self) -> list[str]:
        """Returns the exit summary's lines about this sandbox, once it is closed."""
        about_ssh = map(self.recorder.redactor.text, self._about_ssh)
        return [*map(self.named, [*self.denials.warnings, *about_ssh, *self.proxy.warnings()])]

    def _expects_requests(self) -> bool:
        """Says whether a request could pass at once, and so would notice the proxy's import."""
        settings, policy = self.settings, self.settings.policy
        is_open = settings.unlisted == "allow" or any(rule.allows for rule in policy.rules)
        return is_open or bool(policy.zones or settings.approver or settings.budget)

    def _make_proxy(self, resolver: "FakeIpResolver") -> "Proxy":
        with frozen_imports():
            from ..proxy.ca import CertificateAuthority
            from ..proxy.tls import TlsContexts

        keys, recorder = self.run.keys, self.recorder
        authority = CertificateAuthority(keys.authority_name, keys.authority_secret)
        tls_contexts = TlsContexts(authority, self.settings.upstream_ca)
        tls_contexts.load_roots()  # On another core, during the imports.
        with frozen_imports():
            from ..llm.observer import ModelObserver
            from ..proxy.metering import add_meter
            from ..proxy.server import Proxy

        self.processes.models = models = ModelObserver(recorder, self.tool_listener)
        self.on_models(models)
        models.tools.on_result = self.denials.read_tool_result
        proxy = Proxy(
            self.settings,
            self.authorizer,
            recorder,
            tls_contexts,
            resolver,
            self.span.id,
            self._credentials,
            models,
            keys.signing_secret,
        )
        add_meter(proxy, models, self.run.shared_meter())
        if self.settings.policy.zones:
            from .zones.links import ZoneLinks

            links = ZoneLinks(self)
            proxy.reach_zones_by(links.dial, links.is_on_loopback)
        return proxy


def _writes_workspace(settings: Settings) -> bool:
    top = settings.project.workspace
    folders = (mount.source for mount in settings.mounts if not mount.read_only)
    return settings.workspace == "rw" or any(
        folder.is_relative_to(top) or top.is_relative_to(folder) for folder in folders
    )
