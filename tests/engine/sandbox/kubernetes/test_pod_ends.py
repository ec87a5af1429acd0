"""Whole runs whose pods do not start, or do not last."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from crenel.engine.record import runs
from support.fixtures import CRENEL, eventually

# On a busy machine the pod may have gone before Crenel asks.
EVICTED = re.compile("the pod was (deleted or )?evicted")


@pytest.fixture
def started(kubernetes, workspace):
    @contextmanager
    def start(*command):
        line = [*CRENEL, "run", *kubernetes, "--", *command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(line, cwd=workspace, text=True, **pipes) as run:
            try:
                yield run
            finally:
                run.kill()

    return start


def test_an_evicted_run_is_sealed_with_the_reason_and_resumes_in_its_namespace(
    started, namespace, crenel, crenel_home, recorded
):
    with started("sh", "-c", "echo up; exec sleep 170") as run:
        assert run.stdout.readline() == "up\n", run.stderr.read()
        (pod,) = namespace.pods()
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        namespace.create(f"pods/{name}/eviction", eviction)
        said = run.stderr.read()
        assert run.wait() == 125 and EVICTED.search(said), said
    assert "Reconnecting" not in said
    assert [each["event"] for each in recorded("events")].count("run.failed") == 1
    events = {each["event"]: each for each in reversed(recorded("events"))}
    assert EVICTED.search(events["run.failed"]["msg"])
    placement = {"context": "test", "server": namespace.cluster.url, "namespace": namespace.name}
    placement |= {"name": name, "node": pod["spec"]["nodeName"]}
    first = runs.find(None)
    assert events["run.started"]["data"]["pod"] == first.metadata["pod"] == placement
    assert "INTACT" in crenel("audit").stdout

    config = json.loads(namespace.kubeconfig.read_text())
    token = config["users"][0]["user"]["token"].encode()
    assert not any(token in at.read_bytes() for at in crenel_home.rglob("*") if at.is_file())
    config["current-context"] = config["contexts"][0]["context"]["namespace"] = "elsewhere"
    namespace.kubeconfig.write_text(json.dumps(config))
    resumed = crenel("resume", first.id, "--", "true")
    assert resumed.returncode == 0 and f"its pod is {namespace.name}/" in resumed.stderr


def test_ctrl_c_removes_a_pod_that_has_no_node(started, namespace, configure, crenel_home):
    configure("kubernetes: {node_selector: {pool: none}}")
    with started("true") as run:
        assert any("didn't match Pod's node affinity" in line for line in run.stderr)
        assert len(namespace.pods()) == 1
        run.send_signal(signal.SIGINT)
        run.wait()
    eventually(lambda: not namespace.pods() and not any(crenel_home.glob("pods/*")))
    assert not runs.all_runs()


@pytest.mark.all_cluster
@pytest.mark.parametrize("container", ["helper", "sandbox"])
def test_a_run_starts_once_a_failed_pull_works(
    container, kubernetes, cluster, namespace, python_image, workspace, crenel_home
):
    """Nothing listens at the registry's address. The node then gets the image in another way."""
    late = f"127.0.0.1:1/{namespace.name}:1"
    if container == "helper":
        config = crenel_home / "config.yaml"
        config.write_text(config.read_text().replace(python_image, late))
    image = late if container == "sandbox" else python_image
    line = [*CRENEL, "run", kubernetes[0], f"--image={image}", "--", "python3", "-c", ""]
    with subprocess.Popen(line, cwd=workspace, text=True, stderr=subprocess.PIPE) as run:
        assert any("cannot pull" in said and "again" in said for said in run.stderr)
        tag = ("ctr", "--namespace=k8s.io", "images", "tag", f"docker.io/library/{python_image}")
        subprocess.run(cluster.on_node(*tag, late), check=True)
        said = run.stderr.read()
    assert run.returncode == 0, said


def test_doctor_tries_a_cluster_only_when_it_is_chosen(kubernetes, namespace, crenel, configure):
    assert "kind: Role" in crenel("doctor", "--role").stdout
    configure("backend: kubernetes")
    result = crenel("doctor", kubernetes[1])
    assert result.returncode == 0 and "Trial run: a pod of" in result.stdout, result.stdout
    namespace.connect(user="stranger")
    result = crenel("doctor")
    assert result.returncode == 1 and "crenel doctor --role" in result.stdout
    assert "kubernetes" not in crenel("doctor", "--backend=bubblewrap").stdout.lower()
