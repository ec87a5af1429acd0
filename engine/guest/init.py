"""Runs as PID 1, so that when it exits the kernel kills everything else in the sandbox.

It exits when the command does, and when the supervisor's channel closes.
"""

import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

from . import network, probes, protocol, seccomp, syscalls
from .agent_socket import AgentSocket
from .awaited_ports import AwaitedPorts
from .channel import Failed, Message, MessageChannel
from .command import Confined, Release, fork_command, reporting_filter, take_user
from .connect_handler import ConnectHandler
from .counters import Counters
from .disk_list import DiskList
from .exec_handler import ExecHandler
from .file_handler import FileHandler
from .id_handler import IdHandler
from .job import ProcessGroup, Streams, is_reading, watch_children
from .listening_ports import ListeningPorts
from .local_servers import ListenHandler
from .process_tree import ProcessTree, shell_code
from .prompt_probe import probe_prompt
from .tracer import Tracer
from .unix_sockets import UnixSockets
from .user_execs import UserExecs

_ALL_CHILDREN = 0x40000000  # __WALL: traced threads as well.
# Seconds. While calls come faster than this, init looks at its timers only this often.
_TIMER_RESOLUTION = 0.002


def main() -> None:
    run(_open_channel(sys.argv[1]))
    os._exit(0)


def run(channel: MessageChannel) -> None:
    with suppress(EOFError, ConnectionError):
        while not isinstance(request := channel.receive(), protocol.LaunchCommand):
            if isinstance(request, protocol.OpenFolder):
                channel.hand_over(protocol.FolderOpened(fds=[os.open(request.path, os.O_PATH)]))
            elif isinstance(request, protocol.DescribeImage):
                variables = probes.first_environment()
                channel.send(protocol.ImageDescribed(environment=variables, folder=os.getcwd()))
            else:
                assert isinstance(request, protocol.Inspect)
                channel.send(probes.inspect(request.paths))
        try:
            init = _launch(channel, request)
        except OSError as error:
            channel.send(Failed(error=str(error)))
        else:
            init.serve()


def _launch(channel: MessageChannel, launch: protocol.LaunchCommand) -> "Init":
    """Starts the command, once init can serve it and the supervisor has its streams."""
    take_user(launch)
    streams = Streams(launch.terminal)
    pid, confined, command = fork_command(launch, streams)
    init = Init(channel, launch, pid, confined)
    if confined.fds:
        seccomp.enable_sync_wakeup(confined.fds[0])
    captures = bool(confined.fds)
    listeners = [] if captures else [*map(network.listen, network.FALLBACK_PORTS)]
    inputs, outputs = streams.inputs, streams.outputs
    fds = [*inputs, *outputs.values(), *listeners]
    channel.hand_over(
        protocol.Launched(fds=fds, inputs=len(inputs), outputs=[*outputs], captures=captures)
    )
    with command.socket:
        command.send(Release())
    return init


def _open_channel(address: str) -> MessageChannel:
    """Opens the channel to the supervisor, and says that init is ready.

    Under bubblewrap, init inherits the channel and may not set the network up itself.
    """
    if address.isdigit():
        os.set_inheritable(int(address), False)
        channel = MessageChannel(socket.socket(fileno=int(address)))
        fds = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("net", "mnt")]
    else:
        channel = MessageChannel(socket.socket(socket.AF_UNIX))
        channel.socket.connect(address)
        fds = network.open_sockets()
    channel.hand_over(protocol.InitReady(fds=fds))
    return channel


class Init:
    def __init__(
        self, channel: MessageChannel, launch: protocol.LaunchCommand, pid: int, confined: Confined
    ) -> None:
        self._channel, self._launch, self._command = channel, launch, ProcessGroup(pid)
        self._calls = next(iter(confined.fds), None)
        self._deaths = watch_children()
        self._processes = processes = ProcessTree(channel)
        unix = UnixSockets(channel, processes)
        self._connections = ConnectHandler(
            channel, processes, unix, confined.landlocked, launch.zone_ports
        )
        self._tracer = Tracer(reporting_filter(launch.tracing, confined.landlocked), launch.env)
        self._ports = ListeningPorts(channel, bool(confined.fds))
        self._awaited = AwaitedPorts(channel)
        listen = syscalls.number("listen")
        self._handlers = {
            syscalls.number("sendto"): self._connections.sendto,
            **unix.handlers,
            listen: ListenHandler(
                channel, processes, self._ports, self._awaited, unix.handlers[listen]
            ),
            **self._tracer.handlers,
            **IdHandler(channel, processes).handlers,
            **ExecHandler(channel, processes, self._tracer, launch.tracing).handlers,
            **FileHandler(channel, processes, launch.tracing).handlers,
        }
        self._counters = Counters()
        self._disks = DiskList()
        self._poller = select.poll()
        self._execs = UserExecs(launch, bool(confined.fds), processes, self._counters, self._poller)
        self._agent = None
        if path := launch.agent_socket:
            self._agent = AgentSocket(path, channel, self._poller)
            unix.adopt(path)

    def serve(self) -> None:
        calls = self._calls
        requests, exits = self._channel.socket.fileno(), self._processes.exits.fileno()
        poller = self._poller
        # Polled in this order, so an exit that came before a call is seen with that call.
        for fd in filter(None, (self._deaths, calls, exits, requests)):
            poller.register(fd, select.POLLIN)
        events, timers_at = {requests: select.POLLIN}, 0.0
        while True:
            while requests in events and self._channel.ready():
                self._handle(self._channel.receive())
            if (wait := timers_at - time.monotonic()) <= 0:
                wait, timers_at = self._run_timers(), time.monotonic() + _TIMER_RESOLUTION
            events = dict(poller.poll(wait * 1000))
            if exits in events:
                self._processes.collect()
            if calls and events.get(calls, 0) & select.POLLIN:
                self._answer(calls)
            if self._execs.are_open:
                for listener in self._execs.with_calls(events):
                    self._answer(listener)
            if self._agent and self._agent.listener.fileno() in events:
                self._agent.accept()
            if self._deaths in events and (code := self._reap()) is not None:
                self._processes.collect()
                _kill_the_rest()
                if self._launch.memory_limited and (count := probes.oom_kills()):
                    self._channel.send(protocol.OomKilled(count=count))
                if self._disks.was_read():
                    self._channel.send(protocol.DisksSought())
                self._report_work(final=True)
                self._channel.send(protocol.Exited(code=code))
                return

    def _run_timers(self) -> float:
        """Does the periodic work whose time has come, and returns the seconds until more is due."""
        self._tracer.answer_debuggers()
        due = (
            self._connections.retry_if_due(),
            self._counters.sample_if_due(),
            self._ports.look_if_due(self._counters.worked_at),
            self._awaited.look_if_due(),
            self._channel.flush_if_due(),
        )
        return min(each for each in due if each is not None)

    def _handle(self, request: Message) -> None:
        match request:
            case protocol.SendSignal():
                self._command.signal(request.name)
            case protocol.PollReader() if is_reading():
                self._channel.send(protocol.Reading())
            case protocol.ProbePrompt():
                self._channel.send(probe_prompt())
            case protocol.GetWork():
                self._report_work(final=False)
            case protocol.Dial():
                self._channel.hand_over(network.dial(request.port, request.for_zone))
            case protocol.AwaitPorts():
                self._awaited.expect(request.ports, request.exposed)
            case protocol.OpenExec():
                self._channel.hand_over(self._execs.open(request))
            case protocol.AcceptAgentClients() if self._agent:
                self._agent.want(request.count)
            case _:
                pass

    def _report_work(self, *, final: bool) -> None:
        (periods, users), began, now = self._counters.take(), self._counters.began, time.time()
        self._channel.send(
            protocol.Work(periods=periods, user_periods=users, began=began, now=now, final=final)
        )

    def _answer(self, calls: int) -> None:
        self._awaited.note_call()
        try:  # `suppress` would add several Python calls to the time that each caller waits.
            call = seccomp.Call(calls)
            call.is_signalled = self._tracer.is_repeating(call.thread)
            if not (self._connections.takes(call) or self._tracer.takes(call)):
                try:
                    error = self._handlers[call.number](call)
                except (OSError, OverflowError):  # The kernel judges what init cannot read.
                    error = None
                call.reply(error)
            self._tracer.after_reply(call.thread)
        except OSError:
            pass

    def _reap(self) -> int | None:
        """Reaps children, and returns the command's exit code, as a shell gives it, if it ended."""
        os.read(self._deaths, 4096)
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | _ALL_CHILDREN)
            if not pid:
                return None
            if os.WIFSTOPPED(status):
                if self._tracer.on_stop(pid, status) and pid == self._command.pid:
                    self._command.is_stopped = True
                    self._channel.send(protocol.Stopped())
            elif pid == self._command.pid:
                return shell_code(status)
            else:
                self._tracer.on_exit(pid)
                self._counters.on_exit(pid)


def _kill_the_rest() -> None:
    """Kills all other processes, so none writes to the workspace after the run's reported end."""
    with suppress(ProcessLookupError, ChildProcessError):
        while True:
            os.kill(-1, signal.SIGKILL)
            os.waitpid(-1, _ALL_CHILDREN)
