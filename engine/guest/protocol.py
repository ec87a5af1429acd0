"""Declares the messages between a supervisor and init, in the order in which a run uses them."""

from .channel import Handover, Message

type Period = tuple[float, float, int]
"""The start and end of some work in the sandbox, and its level as in `counters`."""


class InitReady(Handover):
    """Brings the sockets of `network.open_sockets`, or the namespace if init may not open them."""


class Inspect(Message):
    """Asks for an `Inspection`, before the command starts."""

    paths: list[str]
    watch: bool = False
    """Whether the relay is to end the run if the mount at one of these paths is lost."""


class Inspection(Message):
    inodes: list[list[int] | None]
    """The device and inode number of each path that exists."""
    unmounted: list[str]
    """The paths that exist and are not mount points."""
    limits: dict[str, float | None]


class DescribeImage(Message):
    """Asks for an `ImageDescribed`, where only the container shows what its image sets."""


class ImageDescribed(Message):
    environment: dict[str, str]
    folder: str


class OpenFolder(Message):
    """Asks for a `FolderOpened`, before the command starts."""

    path: str


class FolderOpened(Handover):
    """Brings a descriptor of the folder, in the sandbox's own mount."""


class Terminal(Message):
    """Describes the terminal that the command is to have."""

    rows: int
    columns: int
    streams: list[int]
    """The standard descriptors that are on it, stdout or stderr among them."""
    keys: dict[str, int]
    """Its special characters, by their names in `termios`. 0 turns one off."""
    flow_control: bool


class Tracing(Message):
    """Says what init is to report and refuse. Init names a rule by its index in its list."""

    commands: bool
    missing_programs: bool
    file_calls: bool
    denied_programs: list[tuple[str, str]]
    """Each rule's word and its regular expression."""
    denied_paths: list[str]
    """Regular expressions."""
    mounts: list[tuple[str, str]]
    """Each one's target and source."""


class LaunchCommand(Message):
    """Starts the command. It is answered by `Launched` or `Failed`."""

    argv: list[str]
    """With none, the command's process only waits for a signal."""
    env: dict[str, str]
    proxy_env: dict[str, str]
    """More variables, for a command whose connections init cannot capture."""
    cwd: str
    umask: int
    uid: int
    gid: int
    groups: list[int]
    """The user's groups, where the sandbox runs on the host's kernel."""
    users_file: str
    """A file of the user's, whose owner shows how the sandbox maps ids."""
    image_user: str | None = None
    """The image's `USER[:GROUP]`, if the command is to have that one in place of the host's."""
    volumes: list[str] = []  # noqa: RUF012
    """The folders that are first given to the host's user."""
    memory_limited: bool
    terminal: Terminal | None
    tracing: Tracing
    agent_socket: str | None
    """Where init is to listen for the clients of an ssh-agent."""
    zone_ports: dict[str, list[int]] = {}  # noqa: RUF012
    """The address of each other zone, with the ports that it lists."""


class Launched(Handover):
    """Brings the command's inputs, then its outputs, then any listeners on the usual ports."""

    inputs: int
    outputs: list[str]
    captures: bool
    """Whether init sees the command's calls, and so captures every connection."""

    def split(self) -> tuple[list[int], dict[str, int], list[int]]:
        """Returns the inputs, the outputs by stream, and the listeners."""
        inputs, rest = self.fds[: self.inputs], self.fds[self.inputs :]
        return inputs, dict(zip(self.outputs, rest, strict=False)), rest[len(self.outputs) :]


class SendSignal(Message):
    name: str


class PollReader(Message):
    """Asks for `Reading`, if the command waits for a line from its terminal."""


class Reading(Message): ...


class ProbePrompt(Message):
    """Asks for `PromptProbed`."""


class PromptProbed(Message):
    is_listening: bool
    """Whether the terminal's foreground job takes single keys, or waits for a line."""
    runnable: float
    """The seconds for which that job's threads have wanted a core, if it listens."""


class Stopped(Message):
    """Says that a signal has suspended the command."""


class Dial(Message):
    """Asks for a connection to a server in the sandbox. It is answered by `Dialled`."""

    port: int
    for_zone: bool = False
    """Whether the client is in another zone, and so must not pass for a local one."""


class Dialled(Handover):
    """Brings the connection, or nothing if it was refused."""

    on_loopback: bool = False
    """Whether it goes to a loopback address."""


class AwaitPorts(Message):
    """Asks for `PortsReady`, once a server is ready at each of these ports."""

    ports: list[int]
    exposed: list[int]
    """Those of them at which a server on loopback only does not count."""


class PortsReady(Message): ...


class OpenExec(Message):
    """Asks for a shim, to run a command of the user's. It is answered by `ExecOpened`."""

    serial: int
    """It stands for the shim in reports, and is negative. An `ExecEnded` for it comes last."""
    by_user: bool = True
    """If not, the command is a zone's stdio server, whose work is the zone's own."""


class ExecOpened(Handover):
    """Brings the connection to the shim, or else says why there is none."""

    serial: int
    pid: int = 0
    error: str = ""


class AcceptAgentClients(Message):
    """Lets init send this many more `AgentClient`."""

    count: int


class AgentClient(Handover):
    """Brings a connection to the sandbox's ssh-agent."""


class GetWork(Message):
    """Asks for `Work`."""


class Work(Message):
    """Says when the sandbox has worked since the last one, by the sandbox's clock."""

    periods: list[Period]
    user_periods: list[Period]
    """Those of what the user has started with `crenel exec`, which `periods` leaves out."""
    began: float
    now: float
    final: bool
    """Init sends the final one unasked."""


class Redirected(Message):
    """Announces a connection to the proxy's listener, before it is made."""

    address: str
    """The loopback address at which it will arrive."""
    host: str | None
    """Where it was going, unless that was the proxy itself."""
    port: int
    parent: int | None
    """Here and below, the serial number of the command that did it."""


class ZonePortRefused(Message):
    """Says that a `connect` has failed at a port that its zone does not list."""

    host: str
    port: int
    parent: int | None


class DatagramRefused(Message):
    host: str
    port: int


class ServerSought(Message):
    """Says that the command found no server at a local place, or has found one there since."""

    place: str
    """A loopback port, or a socket's absolute path."""
    found: bool


class DisksSought(Message):
    """Says, before `Exited`, that a program has read the kernel's list of disks."""


class ServerStarted(Message):
    """Says that the command listens on a port."""

    port: int


class Listening(Message):
    """Lists the ports that listen now, each with the serial number of its command."""

    ports: list[tuple[int, int | None]]


class CommandLine(Message):
    program: str
    argv: list[str]
    more: bool
    """Whether there are further arguments, which were not read."""
    cwd: str


class ExecStarted(Message):
    command: CommandLine
    serial: int
    parent: int | None
    pid: int
    ppid: int
    at: float
    followed: bool
    """Whether an `ExecEnded` will follow."""


class ExecEnded(Message):
    serial: int
    at: float
    code: int | None


class ExecRefused(Message):
    command: CommandLine
    parent: int | None
    rule: int


class FileRefused(Message):
    operation: str
    """It is `connect` for a socket that was not made in the sandbox, and `chown` for an owner."""
    path: str
    parent: int | None = None
    rule: int | None = None
    """The deny rule that refused it, if one did."""
    read_only: bool = False
    """Whether a mount did. With neither, the file's folder is absent."""


class ProgramMissing(Message):
    path: str
    parent: int | None


class OomKilled(Message):
    count: int


class Exited(Message):
    code: int


# These pass in `frames` between `crenel exec` and its shim, as do `SendSignal`, `Resize`, `Stopped`
# and `Failed`. An empty frame of input ends the command's stdin.


class StartExec(Message):
    """Comes first."""

    argv: list[str]
    """With none, a shell is started."""
    env: dict[str, str]
    """The variables that differ from those of the run's command."""
    terminal: Terminal | None


class InputTaken(Message):
    size: int


class ExecExited(Message):
    """Comes last."""

    code: int
    killed: bool
    """Whether a signal ended it."""


# The relay takes and sends these in init's place.


class Resize(Message):
    rows: int
    columns: int


class PollMode(Message):
    """Makes the relay look at the terminal's mode, as any message does."""


class LineMode(Message):
    on: bool


# These pass between the supervisor and the host's end of a relay that reconnects.

CONNECTION_LOST = "the connection to the pod is lost"
CONNECTION_BACK = "the connection to the pod is back"


class Connected(Message):
    """Comes first, once the sandbox's helper has answered."""


class Disconnected(Message):
    """Says that the connection to the sandbox is lost, and that a new one is being tried."""

    reason: str


class Reconnected(Message):
    seconds: float
    """How long the connection was known to be lost."""


class Interrupted(Message):
    """Says that the user wants the command to stop. If that cannot reach it, the run ends."""


def connection_news(notice: Disconnected | Reconnected, interrupted: str = "the run") -> str:
    """Returns the line that tells the user of a notice, and of what Ctrl-C would end."""
    if isinstance(notice, Reconnected):
        return CONNECTION_BACK
    return f"{CONNECTION_LOST}. Reconnecting (Ctrl-C ends {interrupted})"


class AbandonRelay(Message):
    """Asks the host's end to tell the pod that no sandbox will start, and then to exit."""


class EndRelay(Message):
    """Ends the sandbox, and leaves its helper running."""


class WorkspaceListing(Message):
    """Tells a `SecretWatch` where to begin. Its paths are relative to the workspace."""

    folders: list[str]
    """Those in which files of secrets count. The first is the workspace itself."""
    secret_files: list[str]
    skipped: list[str]


class WatchSecretFiles(Message):
    """Has the relay report the files of secrets below `root` as they change."""

    root: str
    listing: WorkspaceListing


class SecretWatchBehind(Message):
    """Names a path that the relay has had no time to look at. It is sent once."""

    path: str


class SecretFileContent(Message):
    path: str
    data: str
    """In hexadecimal."""


# These pass only between the two ends of the relay.


class Relayed(Message):
    """Carries a handover, with a stream's number and directions in place of each descriptor."""

    handover: Handover
    streams: list[tuple[int, int]]


class Accepted(Handover):
    """Brings a connection that one of the sandbox's listeners took, and its local address."""

    host: str
    port: int


class DnsPacket(Message):
    data: str
    """In hexadecimal."""
    host: str
    port: int
    """Both are the asker's."""


class InitGone(Message): ...
