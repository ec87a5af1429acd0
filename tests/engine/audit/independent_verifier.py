"""A second verifier, written from docs/reference/audit-format.md. It imports nothing of Crenel's.

    python independent_verifier.py RUN_FOLDER_OR_BUNDLE ed25519:KEY

It checks hashes, signatures and file sizes, with the whole record in memory. It leaves out the
schema, the continuity of line numbers, and Rekor proofs.
"""

import json
import sqlite3
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

STREAMS = ("logs.jsonl", "network.jsonl", "traces.jsonl", "events.jsonl", "conversation.jsonl")
STREAMS_OF = {1: STREAMS[:4], 2: STREAMS}
INTEGERS = ("seq", "start", "size", "line", "lines", "number")


def require(condition):
    if not condition:
        raise ValueError("tampered")


def text(*fields):
    return "".join(f"{field}\n" for field in fields).encode()


def hashed(data):
    return sha256(data).hexdigest()


def read_folder(folder):
    database = sqlite3.connect(f"{(folder / 'logs.db').absolute().as_uri()}?mode=ro", uri=True)
    database.row_factory = sqlite3.Row
    [run], entries, attestations = (
        [dict(row) for row in database.execute(f"SELECT * FROM {table} ORDER BY rowid")]
        for table in ("run", "entries", "attestations")
    )
    [version] = database.execute("PRAGMA user_version").fetchone()
    require(version > 1 or not (folder / "conversation.jsonl").exists())
    require(folder.name == f"run_{run['id']}")
    files = {name: (folder / name).read_bytes() for name in (*STREAMS_OF[version], "metadata.json")}
    with suppress(json.JSONDecodeError, UnicodeError, LookupError, TypeError):
        require(json.loads(files["metadata.json"])["format"] >= version)
    files["binding"] = run["binding"].encode()
    for index, entry in enumerate(entries):
        data = files[entry["file"]][entry["start"] :][: entry["size"]]
        last = attestations[-1]
        unsigned = last["kind"] != "seal" and index >= last["seq"]
        if unsigned and (len(data) < entry["size"] or b"\0" in data):
            del entries[index:]
            break
        entry["data"] = data.decode()
    head = {
        "version": version,
        "run": run["id"],
        "public_key": run["public_key"],
        "salt": run["salt"],
    }
    return head, entries, attestations, {name: len(data) for name, data in files.items()}


def read_bundle(path):
    bundle = json.loads(path.read_bytes())
    require(type(bundle["crenel_audit"]["version"]) is int)
    return bundle["crenel_audit"], bundle["entries"], bundle["attestations"], {}


def check_entries(head, entries):
    """Returns the hash of each entry, and how many bytes of each file are covered."""
    salt, ends = head["salt"], {}
    hashes = [hashed(text(f"crenel-run-{head['version']}", head["run"], head["public_key"]))]
    for seq, entry in enumerate(entries, 1):
        file = entry["file"]
        require(file in (*STREAMS_OF[head["version"]], "metadata.json", "binding"))
        require(entry["seq"] == seq and entry["start"] == ends.get(file, 0))
        ends[file] = entry["start"] + entry["size"]
        if salt is not None or file not in STREAMS:
            data, prefix = entry["data"].encode(), salt.encode() if file in STREAMS else b""
            require(len(data) == entry["size"] and hashed(prefix + data) == entry["digest"])
        if salt is not None:
            entry["summary_digest"] = hashed((salt + entry["summary"]).encode())
        names = "seq time type host summary_digest file start size line lines digest"
        hashes.append(hashed(text("crenel-entry-1", hashes[-1], *map(entry.get, names.split()))))
        require(hashes[-1] == entry["hash"])
    return hashes, ends


def check_attestations(head, attestations, hashes):
    key, previous = Ed25519PublicKey.from_public_bytes(bytes.fromhex(head["public_key"])), ""
    for number, signed in enumerate(attestations, 1):
        fields = (head["run"], number, signed["kind"], signed["seq"], signed["time"])
        statement = text("crenel-attestation-1", *fields, hashes[signed["seq"]], previous)
        signature = bytes.fromhex(previous := signed["signature"])
        require(signed["number"] == number and signature.hex() == previous)
        key.verify(signature, statement)


def verdict(path, trusted_key):
    try:
        head, entries, attestations, sizes = (read_folder if path.is_dir() else read_bundle)(path)
        for row in (*entries, *attestations):
            require(all(type(row[name]) is (int if name in INTEGERS else str) for name in row))
        hashes, ends = check_entries(head, entries)
        check_attestations(head, attestations, hashes)
        if attestations[-1]["kind"] != "seal":
            return 3
        require(attestations[-1]["seq"] == len(entries))
        require(all(size == ends.get(name, 0) for name, size in sizes.items()))
    except Exception:
        return 1
    return 0 if trusted_key == f"ed25519:{head['public_key']}" else 4


if __name__ == "__main__":
    sys.exit(verdict(Path(sys.argv[1]), sys.argv[2]))
