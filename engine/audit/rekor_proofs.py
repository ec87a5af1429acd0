"""Stores and checks a run's Rekor proofs. They follow the seal, so no signed file holds them."""

from base64 import b64decode
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import orjson

from ..util import paths
from ..util.clock import timestamp
from ..util.errors import CrenelError, extra_advice
from ..util.text import escape_controls
from .report import DamagedRecord, Witness

type Proof = dict[str, Any]
"""A `TransparencyLogEntry` in the JSON form that Sigstore's bundles use."""

FILE = "rekor.json"
# A proof takes about 4 KB.
FILE_LIMIT = 1 << 20
MISSING = f"Sigstore's library is not installed. {extra_advice('rekor')}"


def read(folder: Path) -> list[Proof]:
    path = folder / FILE
    if not path.is_file():
        return []
    with path.open("rb") as file:
        try:
            stored = orjson.loads(file.read(FILE_LIMIT))
            # orjson reads deeper nesting than it writes, and a bundle must carry this.
            orjson.dumps([stored])
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            raise DamagedRecord("rekor", f"{FILE} is malformed", file=FILE) from None
    return listed(stored)


def listed(value: Any) -> list[Proof]:
    if value.__class__ is not list:
        raise DamagedRecord("rekor", "the Rekor proofs are not a list")
    return value


def check(stored: list[Proof], seal: str | None, root: Path | None) -> tuple[Witness, ...]:
    """Checks proofs offline. Without Sigstore's library, only that each is about this seal."""
    return tuple(witness(proof, None if seal is None else seal.encode(), root) for proof in stored)


def enter(
    folder: Path, run_id: str, seal: str, url: str, api: Literal[1, 2], root: Path | None
) -> None:
    """Enters the seal's hash in the log at `url`, and stores the proof once it is checked."""
    if not find_spec("sigstore"):
        raise CrenelError(MISSING)
    from . import rekor_client

    rekor_client.trusted_root(root)
    proof = rekor_client.submit(url, api, run_id, seal.encode())
    try:
        witness(proof, seal.encode(), root)
    except DamagedRecord as damage:
        raise CrenelError(f"{url} gave a bad answer, which is not stored: {damage}") from damage
    others = [other for other in read(folder) if other["logId"] != proof["logId"]]
    paths.write_private(folder / FILE, orjson.dumps([*others, proof]) + b"\n")


def witness(proof: Proof, artifact: bytes | None, root: Path | None) -> Witness:
    try:
        logged, (log, index, time) = _logged_digest(proof), _position(proof)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, OSError):
        raise DamagedRecord("rekor", "a Rekor proof is malformed") from None
    if artifact is None:
        raise DamagedRecord("rekor", f"the proof from {log} is of a seal that the record has lost")
    if logged != sha256(artifact).digest():
        raise DamagedRecord("rekor", f"the proof from {log} is of another seal")
    if not find_spec("sigstore"):
        return Witness(log, index, time, MISSING)
    from . import rekor_client

    return Witness(log, index, time, rekor_client.check(proof, root))


def _logged_digest(proof: Proof) -> bytes:
    body = orjson.loads(b64decode(proof["canonicalizedBody"]))
    if body["apiVersion"] == "0.0.1":
        return bytes.fromhex(body["spec"]["data"]["hash"]["value"])
    return b64decode(body["spec"]["hashedRekordV002"]["data"]["digest"])


def _position(proof: Proof) -> tuple[str, int, str | None]:
    """Returns the log's name, index and time, as far as the log signs them.

    The entry's own index and time count only with an inclusion promise.
    """
    inclusion = proof["inclusionProof"]
    log = escape_controls(inclusion["checkpoint"]["envelope"].partition("\n")[0][:200])
    if proof.get("inclusionPromise") and (time := int(proof.get("integratedTime", 0))):
        return log, _index(proof), timestamp(time)
    return log, _index(inclusion), None


def _index(holder: dict[str, Any]) -> int:
    if (index := int(holder["logIndex"])) not in range(2**63):
        raise ValueError(index)
    return index
