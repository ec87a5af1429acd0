"""Describes what a verification found."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ..util.errors import CrenelError
from ..util.text import counted, escape_controls

type AuditVerdict = Literal["intact", "tampered", "unsealed", "untrusted"]
type AuditPart = Literal["chain", "files", "signatures", "rekor", "shipped"]

EXIT_CODES: dict[AuditVerdict, int] = {"intact": 0, "tampered": 1, "unsealed": 3, "untrusted": 4}


@dataclass
class DamagedRecord(CrenelError):
    """Tells of the first place where the record is not as Crenel wrote it."""

    part: AuditPart
    message: str
    """Is made one escaped line, since it may quote the record."""
    seq: int | None = None
    file: str | None = None
    line: int | None = None

    def __post_init__(self) -> None:
        self.message = escape_controls(self.message)
        self.args = (self.message,)


@dataclass(frozen=True)
class Witness:
    """A Rekor log's proof that it holds the seal."""

    log: str
    index: int
    time: str | None
    """When the log took the entry, where it signs that."""
    unchecked: str | None
    """Why the proof could not be checked here; None if it was, and holds."""


@dataclass(frozen=True)
class ShippedCopy:
    """A shared table's copy of the run, which matches the record as far as it goes."""

    url: str
    machine: str
    entries: int
    attestations: int
    whole: bool
    received: str
    """When its last row arrived, by the server's clock."""


@dataclass
class ZoneAccount:
    """What the verified entries say of one zone. Its texts are not escaped."""

    command: str = ""
    place: str = ""
    """Its image, or else its back end."""
    end: str = "never started"
    """Is in Crenel's own words."""
    failed: bool = False
    grants: list[str] = field(default_factory=list[str])
    reached: list[str] = field(default_factory=list[str])
    """The ports of other zones that it connected to, such as `db:5432`."""
    entries: int = 0
    lines: int = 0
    requests: int = 0
    blocked: int = 0

    def facts(self) -> list[str]:
        """Returns what the zone held and did, as phrases."""
        requests = counted(self.requests, "request")
        return [
            f"{counted(self.lines, 'line')} of output",
            requests + f" ({self.blocked:,} blocked)" * bool(self.blocked),
            *(f"grant {name}" for name in self.grants),
            *(f"reached {place}" for place in self.reached),
        ]


@dataclass
class AuditReport:
    """The result of a verification. With a problem, the counts tell how far the check came."""

    run_id: str
    entries: int = 0
    covered_bytes: int = 0
    uncovered_bytes: int = 0
    """Of an unsealed run: what its files hold beyond the last entry."""
    lost_entries: int = 0
    """Of an unsealed run: the unsigned entries from the first whose bytes are not on the disk."""
    attestations: int = 0
    signed_seq: int = 0
    signed_at: str | None = None
    seal: str | None = None
    """The seal's statement and signature. Its hash is what a Rekor log holds."""
    running: bool = False
    hashes_only: bool = False
    signer: str | None = None
    """The fingerprint of the key that the record names."""
    trusted: bool = False
    witnesses: tuple[Witness, ...] = ()
    shipped: ShippedCopy | None = None
    problem: DamagedRecord | None = None
    zones: dict[str, ZoneAccount] = field(default_factory=dict[str, ZoneAccount])
    """By name. It is empty for a run without zones."""

    @property
    def sealed(self) -> bool:
        return self.seal is not None

    @property
    def verdict(self) -> AuditVerdict:
        if self.problem:
            return "tampered"
        if not self.sealed:
            return "unsealed"
        return "intact" if self.trusted else "untrusted"

    @property
    def conclusion(self) -> str:
        """Returns one line to go with the verdict."""
        if self.problem:
            return self.problem.message
        if self.verdict == "unsealed":
            why = "still running" if self.running else "it was running, crashed or was cut back"
            signer = "" if self.trusted else ", by an unknown signer"
            return f"Verified up to entry {self.signed_seq}{signer}; {why}"
        if self.verdict == "untrusted":
            return "Consistent and sealed, but by an unknown signer"
        return "No tampering detected"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def as_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "exit_code": self.exit_code, **asdict(self)}
