"""Hands the sandbox's connections and DNS queries to the proxy, which is loaded when first needed.

The sockets are bound before the command starts, so whatever comes early waits in the kernel.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from ..config.settings import NetworkSettings
from ..control.messages import Preview, Question
from ..guest.network import PROXY_PORT
from ..guest.protocol import DatagramRefused, ZonePortRefused
from ..record import events
from ..record.schema import InFlight
from ..record.writer import Recorder
from ..util.text import first_few
from .init_client import HostPort, InitClient

if TYPE_CHECKING:
    from ..proxy.dns import FakeIpResolver, RecordQuery, Send
    from ..proxy.server import Proxy

# A command that lasts this long will probably make a request; a shorter one is spared the import.
WARM_UP_DELAY = 0.05
# An agent is sure to make one. This only lets the run's client attach first.
AGENT_WARM_UP_DELAY = 0.005
# Out of descriptors, the listener stays readable; trying again at once would spin.
ACCEPT_RETRY = 0.1
# With one, a new connection would wait a busy turn of the loop for each that is ahead of it.
ACCEPTS_PER_TURN = 32
# Turns of the loop, more than enough to take a connection from the listener to its decision.
SETTLING_TURNS = 20
DNS_SIZE = 4096
# Each destination of a datagram is recorded once, up to this many.
DATAGRAM_LIMIT = 1000


class ProxyListener:
    def __init__(
        self,
        make_proxy: "Callable[[FakeIpResolver], Proxy]",
        settings: NetworkSettings,
        recorder: Recorder,
        init: InitClient,
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._make_proxy = make_proxy
        self._settings = settings
        self._recorder = recorder
        self._init = init
        self._sockets: list[socket.socket] = []
        self._connections: set[asyncio.Task[None]] = set()
        self._datagrams: set[HostPort] = set()
        self._datagram_hosts: dict[str, None] = {}
        self._warm_up: asyncio.Handle | None = None
        init.subscribe(DatagramRefused, self._datagram)
        init.subscribe(ZonePortRefused, self._closed_port)

    @cached_property
    def _proxy(self) -> "Proxy":
        try:
            proxy = self._make_proxy(self._names)
        except Exception as error:
            self._init.fail_run(f"the proxy cannot start: {error}")
            raise
        proxy.on_change = lambda: self.on_change()
        proxy.dial_sandbox = self._init.dial
        return proxy

    @cached_property
    def _names(self) -> "FakeIpResolver":
        from ..proxy.dns import FakeIpResolver

        return FakeIpResolver.for_sandbox(self._settings)

    @property
    def _loaded(self) -> bool:
        return "_proxy" in vars(self)

    def listen(self, resolver: socket.socket, listener: socket.socket) -> None:
        self._watch(resolver, self._resolve)
        self._watch(listener, self._accept)

    def listen_fallback_ports(self, listeners: list[int]) -> None:
        """Serves the ports that replace redirection, if any."""
        for fd in listeners:
            self._watch(socket.socket(fileno=fd), self._accept)

    def warm_up_soon(self, *, is_agent: bool) -> None:
        """Schedules the proxy's import. Call it as the command starts."""
        delay = AGENT_WARM_UP_DELAY if is_agent else WARM_UP_DELAY
        self._warm_up = asyncio.get_running_loop().call_later(delay, lambda: self._proxy)

    def in_flight(self) -> list[InFlight]:
        return self._proxy.in_flight() if self._loaded else []

    def previews(self, span_ids: list[str]) -> list[Preview]:
        return [*filter(None, map(self._proxy.preview, span_ids))] if self._loaded else []

    def with_size(self, question: Question) -> Question:
        """Returns the question with the size of its first request's body, if there is one."""
        first = next(iter(question["span_ids"]), "")
        size = self._proxy.body_size(first) if self._loaded else None
        if size and (size["bytes"] or (question["kind"] == "http" and not size["exact"])):
            question["size"] = size
        return question

    def name_of(self, address: str) -> str:
        """Returns the name that a made-up address was given to, or else the address."""
        return self._names.name_of(address) if "_names" in vars(self) else address

    def warnings(self) -> list[str]:
        lines = self._proxy.warnings() if self._loaded else []
        if hosts := self._recorder.redactor.text(first_few(self._datagram_hosts)):
            lines.append(f"only TCP leaves the sandbox, so no UDP or ping reached {hosts}")
        return lines

    async def settle(self) -> None:
        """Lets what the command did last, such as a check of a port, reach the rules."""
        for _ in range(SETTLING_TURNS):
            await asyncio.sleep(0)

    async def close(self) -> None:
        if self._warm_up:
            self._warm_up.cancel()
        for watched in self._sockets:
            asyncio.get_running_loop().remove_reader(watched)
        self._sockets.clear()
        if self._loaded:
            await self._proxy.close()

    def _watch(self, watched: socket.socket, serve: Callable[[socket.socket], None]) -> None:
        watched.setblocking(False)
        self._sockets.append(watched)
        asyncio.get_running_loop().add_reader(watched, serve, watched)

    def _resolve(self, resolver: socket.socket) -> None:
        def send(reply: bytes) -> None:
            with suppress(OSError):
                resolver.sendto(reply, asker)

        def forward(query: bytes, asked: "RecordQuery", send: "Send") -> bool:
            return self._proxy.forward_query(query, asked, send)

        with suppress(OSError):
            query, asker = resolver.recvfrom(DNS_SIZE)
            # An address needs no proxy, so the client gets ready while that loads.
            self._names.resolve(query, send, forward)

    def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        for _ in range(ACCEPTS_PER_TURN):
            try:
                client = listener.accept()[0]
            except (BlockingIOError, ConnectionError):
                return
            except OSError:
                loop.remove_reader(listener)
                loop.call_later(ACCEPT_RETRY, loop.add_reader, listener, self._accept, listener)
                return
            self._serve(client)

    def _serve(self, client: socket.socket) -> None:
        local: HostPort = client.getsockname()
        dialled, cause = (
            self._init.original_destination(local[0]) if local[1] == PROXY_PORT else (local, None)
        )
        task = asyncio.create_task(self._proxy.serve(client, dialled, cause))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    def _closed_port(self, report: ZonePortRefused) -> None:
        self._proxy.record_closed_port(report.host, report.port, self._init.cause_of(report.parent))

    def _datagram(self, report: DatagramRefused) -> None:
        dialled = report.host, report.port
        if dialled in self._datagrams or len(self._datagrams) >= DATAGRAM_LIMIT:
            return
        self._datagrams.add(dialled)
        host, port = self._names.name_of(report.host), report.port
        if ":" not in host:  # Browsers try an IPv6 address just to see whether it has a route.
            self._datagram_hosts[host] = None
        self._recorder.event(
            events.DatagramDenied(
                msg=f"blocked UDP to {host}:{port}",
                operation="network-datagram",
                request={"host": host, "port": port},
                trace={"reason": "only TCP leaves the sandbox"},
            )
        )
