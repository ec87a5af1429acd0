"""Declares every event that a run can record: its name, level, source and fields.

An event is a message, so that the workspace monitor can send one for the supervisor to record.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NotRequired, TypedDict

from ..guest.channel import Message
from ..model.cause import ProcessName
from .schema import DecisionTrace, Level, PodPlacement, Source

# Fields whose items are written as the event's own.
_INLINE = ("request", "trace", "command", "link", "settings")

type Report = Callable[[RunEvent], None]
"""Records an event. The exit summary repeats warnings and errors."""


class RunEvent(Message):
    """Is the base of all events. A field whose default is None is left out while it is None."""

    NAME: ClassVar[str]
    SOURCE: ClassVar[Source] = "supervisor"
    LEVEL: ClassVar[Level] = "info"
    ENTRY: ClassVar[str] = ""
    """The type of its own entry in the audit chain. With one, it is recorded at any level."""

    msg: str

    def __init_subclass__(
        cls, name: str, source: Source | None = None, level: Level | None = None, entry: str = ""
    ) -> None:
        """Sets the constants above. Those that are not given are inherited."""
        super().__init_subclass__()
        cls.NAME, cls.SOURCE = name, source or cls.SOURCE
        cls.LEVEL, cls.ENTRY = level or cls.LEVEL, entry or cls.ENTRY

    @property
    def is_warning(self) -> bool:
        return self.LEVEL in ("warn", "error")

    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for field, value in vars(self).items():
            if field in _INLINE:
                data |= value
            elif field != "msg" and (value is not None or not hasattr(type(self), field)):
                data[field] = value
        return data


class RequestFields(TypedDict):
    host: str
    port: int
    method: NotRequired[str]
    path: NotRequired[str]
    carries: NotRequired[list[str]]
    """The secrets that a question or an answer is about, each as `NAME from SOURCE`."""
    topic: NotRequired[str]
    about: NotRequired[str]
    """The kind of any other question that is not about a destination, and what it asks about."""


class CommandFields(TypedDict):
    argv: list[str]
    argv_truncated: NotRequired[bool]
    program: str
    cwd: str


class StartFields(TypedDict):
    pid: int
    cwd: str
    backend: str
    image: str | None
    image_id: str | None
    pod: NotRequired[PodPlacement]
    argv: list[str]
    fragments: list[str]
    policy: list[str]
    unlisted: str


class ZoneFields(TypedDict):
    backend: str
    image: str | None
    image_id: str | None
    pod: NotRequired[PodPlacement]
    argv: list[str]
    listen: list[int]
    workspace: str
    grants: list[str]
    policy: list[str]
    unlisted: str


class RunStarted(RunEvent, name="run.started", source="cli", entry="run"):
    settings: StartFields


class RunEnvironment(RunEvent, name="run.environment", source="cli", entry="run"):
    vars: Mapping[str, str]


class BudgetSet(RunEvent, name="run.budget_set", entry="run"):
    limit_usd: float
    spent_usd: float


class BudgetWait(RunEvent, name="run.budget_wait"):
    reserved_usd: float
    span_id: str


class OutOfMemory(RunEvent, name="run.out_of_memory", source="backend", level="error", entry="run"):
    killed: int
    limit_bytes: int


class ConnectionLost(RunEvent, name="run.connection_lost", level="warn", entry="run"):
    reason: str


class ConnectionBack(RunEvent, name="run.connection_back", entry="run"):
    duration_ms: int


class TimedOut(RunEvent, name="run.timed_out", level="error", entry="run"):
    timeout_s: float


class FailedOnBlock(RunEvent, name="run.failed_on_block", level="error", entry="run"):
    blocks: Mapping[str, object]


class RunFailed(RunEvent, name="run.failed", level="error", entry="run"): ...


class RunExited(RunEvent, name="run.exited", source="cli", entry="run"):
    exit_code: int
    exit_source: str
    duration_ms: int


class ZoneStarted(RunEvent, name="zone.started", entry="run"):
    settings: ZoneFields


class ZoneReady(RunEvent, name="zone.ready", entry="run"):
    listen: list[int]
    duration_ms: int


class ZoneFailed(RunEvent, name="zone.failed", level="error", entry="run"):
    reason: str


class ZoneExited(RunEvent, name="zone.exited", entry="run"):
    exit_code: int | None
    """It is None if the sandbox was killed from outside."""
    stopped: bool
    """Whether Crenel stopped it, as the run ended."""
    duration_ms: int


class ZoneDied(ZoneExited, name="zone.exited", level="error"): ...


class ZoneServerDied(RunEvent, name="zone.server_died", level="error", entry="run"):
    """Tells that a process of a zone's stdio server has ended unasked. The zone goes on."""

    reason: str


class ZoneConnected(RunEvent, name="zone.connected", source="proxy", entry="run"):
    """Tells of a zone's first connection to a port of another. `network.jsonl` has them all."""

    to_zone: str
    port: int


class RequestLogged(RunEvent, name="net.request", source="mitm", level="trace"):
    span_id: str


class RequestDenied(RunEvent, name="net.denied", source="proxy", level="warn"):
    operation: str
    request: RequestFields
    trace: DecisionTrace


class DeniedByAnswer(RequestDenied, name="net.denied", entry="approval"): ...


class DatagramDenied(RequestDenied, name="net.denied", level="info"): ...


class RequestMuted(RequestDenied, name="net.muted", level="debug"): ...


class CallDenied(RunEvent, name="net.call_denied", source="proxy", level="warn", entry="approval"):
    request: RequestFields
    trace: DecisionTrace


class Malformed(RunEvent, name="net.malformed", source="mitm", level="warn"): ...


class UpstreamFailed(RunEvent, name="net.upstream_error", source="proxy", level="warn"):
    host: str
    port: int
    error: str


class DnsForwarded(RunEvent, name="net.dns_query", source="proxy"):
    host: str
    record_type: str
    trace: DecisionTrace


class DnsUnanswered(DnsForwarded, name="net.dns_unanswered", level="warn"): ...


class ApprovalRequested(RunEvent, name="net.approval_requested", source="proxy", entry="approval"):
    request: RequestFields


class Approved(RunEvent, name="net.approved", source="proxy", entry="approval"):
    request: RequestFields
    scope: str
    by: str
    applies_to: str | None = None
    rule: str | None = None
    reference: str | None = None
    released: int | None = None
    mask: bool | None = None


class ApprovalRefused(Approved, name="net.approval_refused"): ...


class ApprovalUndone(RunEvent, name="net.approval_undone", source="proxy", entry="approval"):
    request: RequestFields
    allow: bool
    scope: str
    rule: str | None = None


class RulesChanged(RunEvent, name="net.rules_changed", source="proxy", entry="approval"):
    added: Sequence[str]
    removed: Sequence[str]


class CredentialGranted(RunEvent, name="net.credential_granted", source="cli", entry="credential"):
    grant: str
    hosts: Sequence[object]
    variables: Sequence[str]
    header: str


class CredentialUsed(RunEvent, name="net.credential_used", source="proxy", entry="credential"):
    grant: str
    host: str
    port: int
    span_id: str | None = None
    reason: str | None = None


class StrayPlaceholder(CredentialUsed, name="net.credential_stray", level="warn"): ...


class CredentialUnresolved(CredentialUsed, name="net.credential_unresolved", level="error"): ...


class PortPublished(RunEvent, name="net.published", source="cli", entry="run"):
    port: int
    host_port: int


class SecretsFound(RunEvent, name="secret.found"):
    source: str
    names: list[str]


class SshGranted(RunEvent, name="net.ssh_granted", source="cli", entry="credential"):
    hosts: Sequence[str]
    fingerprint: str | None = None
    """That of the key which signs commits."""


class SshSigned(RunEvent, name="net.ssh_signed", entry="credential"):
    fingerprint: str
    host: str | None = None
    port: int | None = None
    user: str | None = None
    digest: str | None = None
    """The hash of a commit or tag. A login has the three fields above instead."""


class SshRefused(RunEvent, name="net.ssh_refused", level="warn", entry="credential"):
    reason: str


class SecretSent(RunEvent, name="secret.sent", source="proxy", entry="credential"):
    name: str
    source: str
    request: RequestFields
    place: str
    cause: list[str]
    trace: DecisionTrace


class SecretMasked(SecretSent, name="secret.masked"): ...


class SecretDenied(SecretSent, name="secret.denied", level="warn"): ...


class SecretReplaced(SecretSent, name="secret.stand_in"): ...


class SecretAuthenticated(SecretSent, name="secret.credential"): ...


class AuditDecision(RunEvent, name="audit.decision", source="proxy"):
    request: RequestFields
    verdict: str
    decision: str
    trace: DecisionTrace


class AuditCompleted(RunEvent, name="audit.completed", source="proxy"):
    decisions: int
    allow: int
    deny: int
    mute: int
    unlisted: int
    ask: int | None = None


class ToolCalled(RunEvent, name="tool.call", source="mitm", entry="tool"):
    tool: str
    call_id: object
    input: object
    output: str | None
    result: str
    duration_ms: float
    span_id: str


class McpCalled(RunEvent, name="tool.mcp_call", source="mitm", entry="tool"):
    host: str
    port: int
    path: str
    tool: str
    input: str
    output: str | None
    error: str | None
    result: str
    decision: str
    duration_ms: float
    span_id: str
    rule: str | None = None
    tool_span_id: str | None = None
    """That of the model's tool call, if one is inferred to be behind it."""


class McpUndecoded(RunEvent, name="diag.mcp_undecoded", source="mitm"):
    error: str
    span_id: str


class CommandLaunched(RunEvent, name="exec.launch", source="backend"):
    command: CommandFields
    pid: int
    link: Mapping[str, object]
    """What is inferred of the tool call behind it, or else `by`, if it is the user's."""
    span_id: str
    ppid: int
    parent: ProcessName | None


class UserExecStarted(RunEvent, name="exec.user_started", source="cli", entry="run"):
    argv: list[str]
    """It is empty for a shell."""
    span_id: str


class UserExecEnded(RunEvent, name="exec.user_ended", source="cli", entry="run"):
    exit_code: int | None
    span_id: str


class CommandDenied(RunEvent, name="exec.denied", source="backend", level="warn"):
    command: CommandFields
    trace: DecisionTrace
    process: ProcessName | None = None


class FileDenied(RunEvent, name="fs.denied", source="backend", level="warn"):
    operation: str
    path: str
    trace: DecisionTrace
    process: ProcessName | None = None
    seen_in: str | None = None
    """Where an error message or a command named the path, if Crenel did not see the call itself."""


class StepTaken(RunEvent, name="fs.step", entry="file"):
    step: int
    digest: str
    files: int
    added: int
    removed: int
    refs: list[str]
    left_out: list[str]
    tool_calls: list[dict[str, str]]


class FileChanged(RunEvent, name="fs.changed"):
    path: str
    by: str
    step: int


class FileCreated(FileChanged, name="fs.created"): ...


class FileDeleted(FileChanged, name="fs.deleted"): ...


class ChangedOutside(RunEvent, name="fs.outside"):
    path: str
    change: str
    by: str


class FilesSummary(RunEvent, name="fs.summary"):
    created: int
    changed: int
    deleted: int


class Quarantined(RunEvent, name="fs.disarmed", level="warn"):
    path: str
    reason: str
    kept: str | None


class NotApplied(RunEvent, name="fs.unapplied", level="warn"):
    paths: list[str]
    kept: str | None


class GitSyncNote(RunEvent, name="git.sync"):
    git_dir: str | None = None
    path: str | None = None


class GitSyncWarning(GitSyncNote, name="git.sync", level="warn"): ...


class CaptureLimited(RunEvent, name="diag.capture_limited", source="backend", level="warn"): ...


class TracingLimited(RunEvent, name="diag.tracing_limited", source="backend", level="warn"): ...


class RulesUnenforced(RunEvent, name="diag.rules_unenforced", source="backend", level="error"):
    rules: list[str]


class WatchLimited(RunEvent, name="diag.watch_limited"):
    limit: str


class SecretsLimited(RunEvent, name="diag.secrets_limited", level="warn"):
    limit: str


class CheckpointsLimited(RunEvent, name="diag.checkpoints_limited", level="warn"): ...


class TransferLimited(RunEvent, name="diag.transfer_limited", level="warn"): ...


class WorkspaceUnfinished(RunEvent, name="diag.workspace_unfinished", level="error"): ...


class ScreenUnread(RunEvent, name="diag.screen_unread", level="warn"): ...


class ModelUndecoded(RunEvent, name="diag.model_undecoded", source="mitm"):
    reason: str
    error: str
    span_id: str


class ApproverFailed(RunEvent, name="diag.approver_failed", source="proxy", level="error"):
    request: RequestFields
    stderr: str


class NotifyFailed(RunEvent, name="diag.notify_failed", level="warn"): ...


class ViewerFailed(RunEvent, name="diag.viewer_failed", source="proxy", level="error"): ...


class ExportFailed(RunEvent, name="diag.export_failed", level="warn"): ...


class Fault(RunEvent, name="diag.fault", level="error"):
    error: str
