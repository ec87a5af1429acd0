"""Fixtures for tests on the cluster. All workers share one, which starts when first needed."""

import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.backends import PYTHON_MOUNTS, missing, need
from support.cluster.access import HERE, SMALL_REQUESTS, TOOLS, ApiServer, Cluster
from support.cluster.images import load_system
from support.cluster.namespace import Namespace
from support.fixtures import eventually

_FIRST_ENVIRONMENT = dict(os.environ)


@pytest.fixture(scope="session")
def cluster(engine, tmp_path_factory, worker_id):
    """The one that `./dev cluster` keeps up, or else this session's."""
    if kept := os.environ.get("CRENEL_TEST_CLUSTER"):
        yield Cluster(kept)
        return
    if sys.platform != "linux" or os.getuid() or not (TOOLS / "bin/kubelet").exists():
        missing("root on Linux, and the tools that `./dev cluster-tools` installs")
    need("containerd", "busybox")
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    keeper = None
    with (shared / "cluster-users").open("w") as users:
        with (shared / "cluster").open("a+") as chosen:
            fcntl.flock(chosen, fcntl.LOCK_EX)
            fcntl.flock(users, fcntl.LOCK_SH)
            chosen.seek(0)
            if not Path(folder := chosen.read(), "ready").exists():
                keeper, folder = _start_keeper(users.name)
                chosen.truncate(0)
                chosen.write(folder)
        yield Cluster(folder)
    if keeper and worker_id == "master":
        keeper.wait()


def _start_keeper(users):
    """Starts a process that keeps a cluster up until nobody has the file `users` locked."""
    folder = tempfile.mkdtemp(prefix="crenel-cluster-")
    keeper = subprocess.Popen(
        [sys.executable, "-m", "support.cluster.keeper", folder, users],
        cwd=HERE.parents[1],
        env=_FIRST_ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    with keeper.stdout as said:
        assert (first := said.readline()) == "ready\n", first + said.read()
    return keeper, folder


@pytest.fixture(scope="session")
def system_image(cluster, engine):
    """An image in the cluster that has this machine's /usr and the tests' Python."""
    return load_system(cluster, engine)


@pytest.fixture
def namespace(cluster, tmp_path, monkeypatch):
    """The test's own namespace, which KUBECONFIG names. The test fails if it leaves a pod."""
    namespace = Namespace(cluster, tmp_path / "kubeconfig")
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig))
    yield namespace

    def no_pod_is_left():
        return all("deletionTimestamp" in pod["metadata"] for pod in namespace.pods())

    try:
        eventually(no_pod_is_left, 30)  # A run does not make the user wait for the deletion.
    finally:
        namespace.remove_pods()


@pytest.fixture
def api_server(cluster, namespace):
    """An API server that only this test's KUBECONFIG names, so that the test may stop it."""
    with ApiServer(cluster) as server:
        namespace.connect(url=server.url)
        yield server


@pytest.fixture
def kubernetes(cluster, namespace, engine, python_image, system_image, configure):
    """The options of `crenel run` that choose the cluster, with the host's tools in the pod."""
    configure(f"relay_image: {cluster.load(engine, python_image)}")
    configure(SMALL_REQUESTS)
    # The image has them, and a mount would send them on each run.
    mounts, PYTHON_MOUNTS[:] = PYTHON_MOUNTS[:], []
    yield ["--backend=kubernetes", f"--image={system_image}"]
    PYTHON_MOUNTS[:] = mounts
