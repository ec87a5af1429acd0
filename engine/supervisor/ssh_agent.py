"""Serves the sandbox's ssh-agent: passes on what the grant allows, and records each answer."""

import asyncio
import socket
from contextlib import closing, suppress

from ..credentials.ssh import grant as stored
from ..credentials.ssh import wire
from ..credentials.ssh.agent_filter import AgentFilter, AgentRefusal, SignatureRequest
from ..credentials.ssh.grant import SshGrant
from ..credentials.ssh.user_agent import agent_path
from ..guest.protocol import AcceptAgentClients, AgentClient
from ..record import events
from ..record.writer import Recorder
from ..util.text import clip, escape_controls, first_lines
from .init_client import InitClient

# Connections that are served at once. ssh closes its own once it has logged in.
CLIENT_LIMIT = 64
# Refusals that are recorded in a run.
REFUSAL_LIMIT = 1000
SUMMARY_LINES = 5
_USER_SHOWN = 100


class SshAgentProxy:
    def __init__(self, grant: SshGrant, recorder: Recorder, init: InitClient) -> None:
        self._grant, self._recorder = grant, recorder
        self._init = init
        self._clients: set[asyncio.Task[None]] = set()
        self._path = agent_path(grant.agent)
        self._refusals = 0
        self._reasons: dict[str, None] = {}
        init.subscribe(AgentClient, self._accepted)
        recorder.event(
            events.SshGranted(
                msg=f"ssh granted: the agent {grant.purpose}",
                hosts=[str(host.target) for host in grant.hosts],
                fingerprint=grant.signing_key
                and wire.fingerprint(wire.key_blob(grant.signing_key)),
            )
        )

    def start(self) -> None:
        self._init.tell(AcceptAgentClients(count=CLIENT_LIMIT))

    def close(self) -> list[str]:
        """Ends every connection, and returns the exit summary's lines."""
        for task in self._clients:
            task.cancel()
        lines = [f"the sandbox's ssh-agent refused to {reason}" for reason in self._reasons]
        return first_lines(lines, SUMMARY_LINES)

    def _accepted(self, report: AgentClient) -> None:
        task = asyncio.create_task(self._serve(report.fds))
        self._clients.add(task)
        task.add_done_callback(self._clients.discard)

    async def _serve(self, fds: list[int]) -> None:
        for fd in fds:  # The relay may have had none to give.
            with suppress(OSError, EOFError):
                reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=fd))
                with closing(writer), closing(_UserAgent(self._path)) as agent:
                    await self._converse(reader, writer, agent)
        self._init.tell(AcceptAgentClients(count=1))

    async def _converse(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, agent: "_UserAgent"
    ) -> None:
        checks = AgentFilter(self._grant)
        while True:
            try:
                message = await _read(reader)
            except ValueError as error:
                return self._refused(f"answer: {error}")
            try:
                request = checks.check(message, stored.find())
                reply = await agent.ask(message)
                if request:
                    self._signed(request, reply)
            except AgentRefusal as refusal:
                self._refused(str(refusal))
                reply = bytes([wire.FAILURE])
            if self._recorder.failure:  # No signature leaves that the record lacks.
                return None
            writer.write(wire.string(reply))
            await writer.drain()
            await asyncio.sleep(0)  # A flood of requests must not keep the loop from the proxy.

    def _signed(self, request: SignatureRequest, reply: bytes) -> None:
        if reply[0] != wire.SIGN_RESPONSE:
            raise AgentRefusal(f"sign: your own agent declined to use the key {request.key}")
        event = events.SshSigned(
            msg="signed for git", fingerprint=request.key, digest=request.digest
        )
        if host := request.host:
            event.user = clip(self._recorder.redactor.text(request.user or ""), _USER_SHOWN)
            event.host, event.port = host.hostname, host.port
            event.msg = f"signed a login to {host.target} as {escape_controls(event.user)}"
        self._recorder.event(event)

    def _refused(self, reason: str) -> None:
        self._refusals += 1
        if self._refusals <= REFUSAL_LIMIT:
            self._reasons[reason] = None
            event = events.SshRefused(msg=f"refused to {reason}", reason=reason)
            self._recorder.event(event)
        if self._refusals == REFUSAL_LIMIT:
            message = f"{REFUSAL_LIMIT} ssh-agent refusals are recorded, and no more will be"
            self._recorder.event(events.TracingLimited(msg=message))


class _UserAgent:
    """Holds one client's connection to the user's agent, which binds sessions per connection."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, message: bytes) -> bytes:
        try:
            self._streams = self._streams or await asyncio.open_unix_connection(self._path)
            reader, writer = self._streams
            writer.write(wire.string(message))
            return await _read(reader)
        except (OSError, EOFError, ValueError):
            self.close()
            raise AgentRefusal(f"answer: your own agent at {self._path} does not") from None

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


async def _read(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(wire.message_size(await reader.readexactly(4)))
