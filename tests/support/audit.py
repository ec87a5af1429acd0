"""Honest runs for the audit tests, and the tools to alter them."""

import sqlite3
from contextlib import closing

import orjson

from crenel.engine.audit.bundle import export_run
from crenel.engine.record.chain.writer import ChainWriter
from crenel.engine.record.events import CommandLaunched, CredentialUsed, FileDenied
from crenel.engine.record.schema import DATABASE, JSONL_FILES, METADATA
from support import records

UNICODE = "naïve 日本語 🏰 \u2028 Straße\n".encode()


def varied_run(random, **options):
    """A sealed run with several checkpoints, and with Unicode and binary output."""
    recorder = records.start_run(("sh", "-c", "echo 'é\n'"), **options)
    records.fill(recorder)
    for round in range(random.randint(2, 4)):
        recorder.console("stdout", UNICODE + b"\x1b[31mred\x00\r\n" + random.randbytes(200) + b"\n")
        body = records.message(random.randbytes(100))
        recorder.exchange(records.exchange("a.test", f"/ü/{round}", response=body))
        recorder.event(CredentialUsed(msg="github used", host="a.test"))
        recorder.event(CommandLaunched(msg="git status", argv=["git", "status"]))
        recorder.event(FileDenied(msg="denied .env", path=".env"))
        records.say(recorder, "assistant", f"Round {round}: {UNICODE.decode()}")
        recorder.checkpoint()
    recorder.close(random.randrange(3), "command")
    return recorder.folder


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / DATABASE, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        return database.execute(statement, values).fetchall()


def replace_in(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new, 1))


def rewrite(folder, key):
    """Chains and seals whatever the files now hold, under `key`."""
    (folder / DATABASE).unlink()
    chain = ChainWriter(folder, folder.name.removeprefix("run_"), key, {"argv": ["true"]})
    for name in JSONL_FILES:
        chain.cover("event", name, name, (folder / name).read_bytes())
    chain.seal((folder / METADATA).read_bytes())


def cut_back(folder, number):
    """Removes all that came after one attestation, from the database and from the files."""
    [(seq,)] = sql(folder, "SELECT seq FROM attestations WHERE number = ?", number)
    sql(folder, "DELETE FROM attestations WHERE number > ?", number)
    sql(folder, "DELETE FROM entries WHERE seq > ?", seq)
    for name in JSONL_FILES:
        [(size,)] = sql(folder, "SELECT total(size) FROM entries WHERE file = ?", name)
        (folder / name).write_bytes((folder / name).read_bytes()[: int(size)])


def bundle_of(folder, path, hashes_only=False):
    assert export_run(folder, path, hashes_only).problem is None
    return orjson.loads(path.read_bytes())


def snapshot(folder):
    """The name, content and time of the folder and of each file in it."""
    files = {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}
    return files, folder.stat().st_mtime_ns
