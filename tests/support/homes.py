"""Several machines on one: each has a Crenel home, a workspace and a configuration of its own."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from crenel.engine.audit.stored_run import open_run
from support.fixtures import CRENEL


class Home:
    def __init__(self, folder, **export):
        self.path, self.workspace = folder / "home", folder / "workspace"
        self.path.mkdir(0o700, parents=True)
        self.workspace.mkdir()
        self.configure(**export)

    def configure(self, **export):
        draft = self.path / "draft"
        draft.write_text(json.dumps({"export": export}))
        draft.replace(self.path / "config.yaml")

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [*CRENEL, *map(str, arguments)],
            cwd=self.workspace,
            env={**os.environ, "CRENEL_HOME": str(self.path), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def crenel(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        output = process.communicate(timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def folders(self):
        return sorted(self.path.glob("runs/run_*"))

    def waiting(self):
        return list(self.path.glob("outbox/*/run_*"))

    def shippers(self):
        """The ids of the processes that serve this home's outboxes now."""
        ids = (lock.read_text().strip() for lock in self.path.glob("outbox/*/shipper"))
        return [int(id) for id in ids if id and self._owns(id)]

    def stop_shippers(self):
        for id in self.shippers():
            with suppress(ProcessLookupError):
                os.kill(id, signal.SIGKILL)

    def close(self):
        """A shipper that is only starting finds nothing configured, and ends."""
        self.configure()
        self.stop_shippers()

    def _owns(self, id):
        with suppress(OSError):
            variables = Path(f"/proc/{id}/environ").read_bytes().split(b"\0")
            return f"CRENEL_HOME={self.path}".encode() in variables
        return False


def chain_of(folder):
    """What the table must hold of a run: the key of each row, and its hash or signature."""
    with open_run(folder) as run:
        id = run.header.id
        entries = [(id, 0, entry.seq, entry.hash) for entry in run.entries()]
        return entries + [(id, one.number, one.seq, one.signature) for one in run.attestations()]


def table_of(database):
    query = "SELECT run, attestation, seq, coalesce(signature, hash) FROM audit_log"
    return sorted(tuple(row.values()) for row in database.query(query))
