"""Keeps a note of each pod from before it is made until it is deleted, so that none is left.

A note names the run's own kubeconfig and context, and holds no credential. It lies outside the
run's live folder, since a run can end while the API server is away.
"""

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....process.spawn import popen_options
from ....util import paths
from ....util.errors import CrenelError, error_context
from .cluster import Cluster
from .errors import ApiError, Unreachable
from .login import Kubeconfig, writable_from

# How long the process that deletes a pod waits for the API server. Housekeeping then takes over.
RETRY_SECONDS = 600
# An API server gives a request up after a minute.
_IN_FLIGHT = 90
# Nothing in the pod has anything left to save, and the next run may need its share of a quota.
_DELETE_OPTIONS = {"gracePeriodSeconds": 0}


class PodNote(NamedTuple):
    run_id: str
    name: str
    namespace: str
    server: str
    kubeconfig: Kubeconfig

    @classmethod
    def of(cls, cluster: Cluster, run_id: str, name: str) -> "PodNote":
        return cls(run_id, name, cluster.namespace, cluster.server, cluster.kubeconfig)

    @classmethod
    def read(cls, file: Path) -> "PodNote | None":
        """Returns the note, or None if another process has dealt with it."""
        with suppress(FileNotFoundError):
            run_id, name, namespace, server, kubeconfig = json.loads(file.read_bytes())
            return cls(run_id, name, namespace, server, Kubeconfig(*kubeconfig))
        return None

    @property
    def file(self) -> Path:
        return paths.pods_dir() / f"{self.run_id}.{self.name}.json"

    def save(self) -> None:
        paths.make_private(paths.pods_dir())
        paths.write_private(self.file, json.dumps(self).encode())

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)

    def log_in(self, folder: Path) -> Cluster:
        """Logs in as the run did. Nothing is run from its workspace, or from `folder`."""
        writable = (*self.kubeconfig.writable, *map(str, writable_from(folder)))
        cluster = Cluster(self.kubeconfig._replace(writable=writable), self.namespace)
        if cluster.server != self.server:
            raise CrenelError(f"the context {cluster} no longer names {self.server}")
        return cluster

    def delete_pod(self, cluster: Cluster, timeout: float = 10, *, may_come: bool = False) -> None:
        """Deletes the pod, and discards the note.

        With `may_come`, a request for the pod may be under way, so the note stays if there is none.
        """
        try:
            cluster.request("DELETE", cluster.pod_path(self.name), _DELETE_OPTIONS, timeout)
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            if may_come:
                return
        self.discard()

    def delete_in_background(self) -> None:
        with suppress(OSError):
            subprocess.Popen(
                [sys.executable, "-I", "-m", __spec__.name, self.file],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                **popen_options(),
            )


def remove_orphan(file: Path, folder: Path) -> None:
    """Deletes a note's pod, for a command started in `folder`. Raises CrenelError if it cannot."""
    if note := PodNote.read(file):
        with error_context(f"the pod {note.namespace}/{note.name} is not deleted yet"):
            note.delete_pod(note.log_in(folder))


def _keep_trying(note: PodNote) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A supervisor that is ending ignores it.
    cluster, deadline, pause = note.log_in(Path("/")), time.monotonic() + RETRY_SECONDS, 0.5
    while note.file.exists() and time.monotonic() < deadline:
        with suppress(Unreachable):
            note.delete_pod(cluster, may_come=time.time() < paths.modified(note.file) + _IN_FLIGHT)
        if note.file.exists():
            time.sleep(pause := min(pause * 1.2, 10))


if __name__ == "__main__" and (_note := PodNote.read(Path(sys.argv[1]))):
    _keep_trying(_note)
