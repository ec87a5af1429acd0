"""The making, waiting and deleting of a plain pod, on the real cluster."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from crenel.engine.config.settings import KubernetesSettings
from crenel.engine.housekeeping import orphans
from crenel.engine.sandbox.backends.kubernetes import cluster as cluster_module
from crenel.engine.sandbox.backends.kubernetes import login_process, pod_status, role
from crenel.engine.sandbox.backends.kubernetes import pod as pod_module
from crenel.engine.sandbox.backends.kubernetes.cluster import Cluster
from crenel.engine.sandbox.backends.kubernetes.errors import Unreachable
from crenel.engine.sandbox.backends.kubernetes.exec_socket import PodPeer
from crenel.engine.sandbox.backends.kubernetes.login import Kubeconfig
from crenel.engine.sandbox.backends.kubernetes.pod import Pod
from crenel.engine.util.errors import CrenelError
from support.fixtures import eventually

NOWHERE = {"node_selector": {"pool": "none"}}
MANIFEST = {
    "spec": {
        "containers": [
            {"name": "main", "image": "absent.test/a", "resources": {"limits": {"memory": "1Gi"}}}
        ]
    }
}


@pytest.fixture
def said():
    return []


@pytest.fixture
def new_pod(namespace, said, monkeypatch):
    """Returns a pod that is not made yet. To be quick, it logs in within this process."""
    monkeypatch.setattr(cluster_module, "log_in", login_process.read)
    monkeypatch.setattr(pod_module, "QUIET_SECONDS", 0)
    monkeypatch.setattr(pod_module, "SHORT_TIMEOUT", 60)

    def new(**settings):
        chosen = KubernetesSettings(**settings)
        cluster = Cluster(Kubeconfig.of_user(None, Path("/"), []), chosen.namespace)
        return Pod(cluster, chosen, "0123abcd", "my_zone", said.append)

    return new


@pytest.fixture
def refusal(new_pod):
    """Returns why the cluster refuses a pod, once it does: admission reads from caches."""

    def attempt(settings):
        try:
            (pod := new_pod(**NOWHERE, **settings)).create(MANIFEST)
        except CrenelError as error:
            assert not orphans.pods_left()
            return str(error)
        return pod.delete()

    return lambda **settings: eventually(lambda: attempt(settings))


def test_each_refusal_of_a_pod_names_its_fix(refusal, namespace):
    assert "namespace absent. Choose another" in refusal(namespace="absent")
    namespace.connect(user="admin")
    assert "make it: kubectl create namespace absent" in refusal(namespace="absent")
    assert "Set kubernetes.runtime_class" in refusal(runtime_class="absent")
    assert "Set kubernetes.priority_class" in refusal(priority_class="absent")
    assert "Set kubernetes.service_account" in refusal(service_account="absent")
    for kind, spec, words in (
        ("limitranges", {"limits": [{"type": "Pod", "max": {"memory": "64Mi"}}]}, "a LimitRange"),
        ("resourcequotas", {"hard": {"limits.cpu": "9"}}, "Give --memory and --cpus"),
        ("resourcequotas", {"hard": {"pods": "0"}}, "has no room for the pod"),
    ):
        namespace.create(kind, {"metadata": {"name": "limit"}, "spec": spec})
        eventually(lambda words=words: words in refusal())
        namespace.cluster.request("DELETE", f"{namespace.path}/{kind}/limit")
    namespace.enforce("restricted")
    eventually(lambda: "`restricted`, and a sandbox needs `baseline`" in refusal())
    namespace.connect(user="stranger")
    assert "you may not create or get or delete pods, nor create or get pods/exec" in refusal()
    assert "crenel doctor --role" in refusal()
    config = json.loads(namespace.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = "expired"
    namespace.kubeconfig.write_text(json.dumps(config))
    assert "may have expired. Log in again" in refusal()


def test_the_settings_reach_the_pod_and_a_lost_answer_makes_no_second(new_pod, namespace):
    toleration = {"key": "pool", "operator": "Exists"}
    more = {"labels": {"a": "b"}, "annotations": {"c": "d"}, "pull_secrets": ("s", "s")}
    pod = new_pod(**NOWHERE, **more, tolerations=(toleration,), pull_policy="Never")
    request, lost = pod.cluster.request, []

    def lose_the_first(*arguments, **options):
        answer = request(*arguments, **options)
        if answer["kind"] == "Pod" and not lost:
            lost.append(answer)
            raise Unreachable("lost")
        return answer

    pod.cluster.request = lose_the_first
    assert pod.create(MANIFEST)["metadata"]["uid"] == lost[0]["metadata"]["uid"]
    (made,) = namespace.pods()
    metadata, spec = made["metadata"], made["spec"]
    assert metadata["labels"].items() >= {"a": "b", "crenel/run": "0123abcd"}.items()
    assert metadata["annotations"]["c"] == "d" and toleration in spec["tolerations"]
    assert (spec["nodeSelector"], spec["imagePullSecrets"]) == ({"pool": "none"}, [{"name": "s"}])
    assert spec["containers"][0]["imagePullPolicy"] == "Never"
    assert pod.end_reason() is None
    pod.delete()
    assert not namespace.pods() and not orphans.pods_left()


def test_a_pod_that_appears_after_its_start_was_given_up_is_deleted(new_pod, namespace):
    pod, held = new_pod(**NOWHERE), []
    request = pod.cluster.request

    def interrupt(method, path, *more):
        if path.endswith("/pods"):
            held.extend(more)
            raise KeyboardInterrupt
        return request(method, path, *more)

    pod.cluster.request = interrupt
    with pytest.raises(KeyboardInterrupt):
        pod.create(MANIFEST)
    pod.delete()
    namespace.create("pods", held[0])
    eventually(lambda: not namespace.pods() and not orphans.pods_left())


def test_a_pod_with_no_node_says_why_and_is_given_up(new_pod, namespace, said):
    (pod := new_pod(**NOWHERE, start_timeout=0.2)).create(MANIFEST)
    eventually(lambda: namespace.pods()[0]["status"].get("conditions"))
    with pytest.raises(CrenelError, match=r"(?s)did not start within.*selector.*start_timeout"):
        pod.wait_for(lambda: pytest.fail("it has no node"))
    assert "didn't match Pod's node affinity/selector" in said[-1]
    namespace.remove_pods()
    assert pod.end_reason() == "the pod was deleted or evicted"
    pod.delete()


def test_an_image_that_the_node_cannot_get_ends_the_wait(new_pod):
    (pod := new_pod(pull_policy="Never")).create(MANIFEST)
    with pytest.raises(CrenelError, match=r"(?s)cannot pull absent\.test/a.*pull_secrets"):
        pod.wait_for(lambda: None)
    pod.delete()


def test_a_pod_that_a_killed_run_left_is_deleted_with_that_runs_kubeconfig(
    new_pod, namespace, crenel, monkeypatch
):
    (pod := new_pod(**NOWHERE)).create(MANIFEST)
    monkeypatch.setenv("KUBECONFIG", "/absent")
    assert pod.name in crenel("status").stdout
    namespace.connect(user="stranger")
    assert "is not deleted yet: stranger may not delete" in orphans.remove_pods(Path("/"))[0]
    namespace.connect()
    assert "deleted 1 pod" in crenel("clean").stderr
    assert not namespace.pods() and not orphans.pods_left()


@pytest.mark.all_cluster
def test_a_pod_is_deleted_once_the_api_server_is_back(new_pod, namespace, api_server, monkeypatch):
    (pod := new_pod(**NOWHERE)).create(MANIFEST)
    api_server.stop()
    assert pod.end_reason() is None
    pod.delete()
    monkeypatch.setattr(pod_module, "CREATE_PATIENCE", 0)
    with pytest.raises(CrenelError, match=r"does not answer: Connection refused.*--context"):
        new_pod().create(MANIFEST)
    assert len(namespace.pods()) == len(orphans.pods_left()) == 1
    api_server.start()
    eventually(lambda: not namespace.pods() and not orphans.pods_left())


def test_what_the_user_lacks_of_the_role_is_listed(new_pod, namespace):
    assert role.lacking(new_pod().cluster) == []
    namespace.connect(user="stranger")
    assert {("create", "pods/exec"), role.OPTIONAL} < {*role.lacking(new_pod().cluster)}


def waiting(reason, message):
    state = {"waiting": {"reason": reason, "message": message}}
    statuses = [{"name": "main", "image": "a", "state": state}]
    return {"spec": {"nodeName": "n"}, "status": {"containerStatuses": statuses}}


def test_a_busy_registry_is_waited_for_and_a_missing_image_is_not():
    assert not pod_status.obstacle(waiting("ErrImagePull", "pull QPS exceeded"), []).is_final
    backing_off = waiting("ImagePullBackOff", 'Back-off pulling image "a"')
    assert not pod_status.obstacle(backing_off, []).is_final
    found = pod_status.obstacle(
        backing_off, [{"message": 'Failed to pull image "a": \x1b not found'}]
    )
    assert found.is_final and "not found" in found.text and "\x1b" not in found.text


def test_a_registry_that_does_not_answer_is_tried_four_times():
    def is_final(cause, count):
        event = {"message": f'Failed to pull image "a": {cause}', "count": count}
        return pod_status.obstacle(waiting("ImagePullBackOff", ""), [event]).is_final

    assert [is_final("dial tcp: i/o timeout", count) for count in (3, 4)] == [False, True]
    assert not is_final("429 Too Many Requests", 9)


@pytest.mark.parametrize(("helper", "gone"), [("running", None), ("terminated", "out of memory")])
def test_a_helper_that_outlasts_the_sandbox_is_still_to_be_reached(helper, gone):
    """The pod and the cluster are mocks."""
    status = {"phase": "Running", "containerStatuses": [{"name": "helper", "state": {helper: {}}}]}
    found = {"metadata": {}, "status": status}
    cluster = SimpleNamespace(pod_path=str, request=lambda *_, **__: found)
    pod = SimpleNamespace(name="a", cluster=cluster, end_reason=lambda: "out of memory")
    assert PodPeer(pod, "helper").why_gone() == gone
