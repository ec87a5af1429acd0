"""A pod's command reaches nothing of its cluster, whatever the cluster adds to the pod."""

import copy
import json

import pytest

from crenel.engine.config.merge import merge
from crenel.engine.model.project import Project
from crenel.engine.sandbox.backends.kubernetes import admission, pod_spec
from crenel.engine.util import paths
from crenel.engine.util.errors import CrenelError
from support.backends import SYSTEM_PYTHON
from support.cluster.access import NODE_ADDRESS
from support.cluster.webhook import patching
from support.fixtures import eventually

LOOK_AROUND = f"""
import json, os, socket, ssl, sys, time

def fails(attempt):
    try:
        attempt()
    except OSError:
        return True
    return False

def handshake(port, host="{NODE_ADDRESS}"):
    with socket.create_connection((host, port)) as client:
        ssl._create_unverified_context().wrap_socket(client).recv(1) or os.read(-1, 1)

status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
server = socket.create_server(("", 80))
fails(lambda: handshake(8000, sys.argv[1]))
print(json.dumps({{
    "interfaces": os.listdir("/sys/class/net"),
    "routes": open("/proc/net/route").readlines()[1:],
    "is_cut_off": [fails(lambda: handshake(port)) for port in (6443, 10250)],
    "is_init_shut": [fails(lambda: open("/proc/1/" + at)) for at in ("mem", "fd/0", "environ")],
    "capabilities": [int(status[name], 16) for name in ("CapPrm", "CapAmb", "CapBnd")],
    "paths": [*filter(os.path.exists, ["/var/run/secrets", "/crenel/files", "/crenel/host/relay"])],
    "variables": [name for name in os.environ if name.startswith("KUBERNETES")],
    "shares_queues": not fails(lambda: open("/dev/mqueue/mine", "w")),
    "ipc": os.readlink("/proc/self/ns/ipc"),
    "kubeconfig": open("/above/kubeconfig").read(),
    "user": os.getuid(),
    "word": os.environ["WORD"],
}}), file=open("seen", "w"), flush=True)
os.rename("seen", "found")
time.sleep(600)
"""
# Tells each caller how many have called. With an address, it is the caller.
NEIGHBOUR = """
import itertools, os, socket, sys
if sys.argv[1:]:
    with socket.socket() as client:
        code = client.connect_ex((sys.argv[1], int(sys.argv[2])))
        print(os.strerror(code) if code else client.recv(9).decode())
else:
    server = socket.create_server(("", 8000))
    print("listening", flush=True)
    for count in itertools.count(1):
        server.accept()[0].send(b"%d" % count)
"""
SANDBOX = "/spec/containers/1"


def test_the_command_has_only_loopback_and_the_cluster_learns_none_of_its_text(
    crenel, kubernetes, namespace, system_image, cluster
):
    python = SYSTEM_PYTHON, "-c", NEIGHBOUR
    namespace.kubectl("run", "neighbour", f"--image={system_image}", "--command", "--", *python)
    eventually(lambda: namespace.pods()[0]["status"]["phase"] == "Running")
    eventually(lambda: namespace.kubectl("logs", "neighbour"))
    neighbour = namespace.pods()[0]["status"]["podIP"]
    word = "kept-$(HOME)-$$"
    flags = (*kubernetes, "--unlisted=deny", f"--env=WORD={word}", "--memory=300m", "--cpus=1.5")
    flags += (f"-m{namespace.kubeconfig.parent}:/above:ro",)
    command = SYSTEM_PYTHON, "-c", LOOK_AROUND, neighbour
    run = crenel("run", "-d", *flags, "--", *command).stdout.strip()
    try:
        found = eventually(lambda: crenel("exec", run, "--", "cat", "found").stdout)
        pod = eventually(lambda: (it := namespace.pods()[0])["status"].get("podIP") and it)
        helper = "exec", pod["metadata"]["name"], "-chelper", "--", "python3", "-c"
        # The pod has a way to its neighbour, and is the first to take it.
        assert namespace.kubectl(*helper, NEIGHBOUR, neighbour, "8000") == "1\n"
        called = namespace.kubectl("exec", "neighbour", "--", *python, pod["status"]["podIP"], "80")
        assert called == "Connection refused\n"
        pods_ipc = namespace.kubectl(*helper, "import os; print(os.readlink('/proc/self/ns/ipc'))")
    finally:
        crenel("stop", run)
        namespace.kubectl("delete", "pod", "neighbour", "--now", "--wait=false")
    stored = b"".join(file.read_bytes() for file in paths.run_dir(run).glob("*.json*"))
    assert stored and cluster.token("developer").encode() not in stored
    found = json.loads(found)
    assert found.pop("ipc") != pods_ipc.strip()
    assert found == {
        "interfaces": ["lo"],
        "routes": [],
        "is_cut_off": [True, True],
        "is_init_shut": [True, True, True],
        "capabilities": [0, 0, 0],
        "paths": [],
        "variables": [],
        "shares_queues": False,
        "kubeconfig": "",
        "user": 0,
        "word": word,
    }
    assert "kept-" not in json.dumps(pod) and "sleep" not in json.dumps(pod["spec"])
    assert pod["spec"]["containers"][1]["resources"]["limits"] == {
        "cpu": "1500m",
        "memory": "314572800",
    }


def test_a_profile_that_forbids_user_namespaces_stops_the_run(crenel, kubernetes, configure):
    configure("kubernetes: {seccomp_profile: RuntimeDefault}")
    result = crenel("run", *kubernetes, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert "nothing was run" in result.stderr and "kubernetes.seccomp_profile" in result.stderr


@pytest.mark.all_cluster
def test_with_a_profile_of_the_nodes_the_pod_meets_restricted(
    crenel, kubernetes, configure, namespace, cluster
):
    (profiles := cluster.folder / "kubelet/seccomp").mkdir(exist_ok=True)
    (profiles / namespace.name).write_text('{"defaultAction": "SCMP_ACT_ALLOW"}')
    configure(f"kubernetes: {{seccomp_profile: Localhost/{namespace.name}}}")
    namespace.enforce("restricted")
    result = crenel("run", *kubernetes, "--", "echo", "ran")
    assert result.stdout == "ran\n", result.stderr


def test_a_webhooks_variable_and_sidecar_do_not_reach_the_command(
    crenel, kubernetes, namespace, cluster, engine, busybox_image
):
    image = cluster.load(engine, busybox_image)
    sidecar = {"name": "mesh", "image": image, "command": ["/bin/busybox", "sleep", "600"]}
    patch = [
        {"op": "add", "path": f"{SANDBOX}/env/-", "value": {"name": "CLOUD_KEY", "value": "x"}},
        {"op": "add", "path": "/spec/containers/-", "value": sidecar},
    ]
    with patching(namespace, patch):  # The image has no C library.
        result = crenel("run", *kubernetes, f"--image={image}", "--", "env")
    assert "FROM_IMAGE=yes" in result.stdout.split(), result.stderr
    assert "CLOUD_KEY" not in result.stdout


def test_a_webhooks_volume_stops_the_run(crenel, kubernetes, namespace):
    token = {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}
    mount = {"name": "token", "mountPath": "/var/run/secrets/cloud"}
    patch = [
        {"op": "add", "path": "/spec/volumes/-", "value": token},
        {"op": "add", "path": f"{SANDBOX}/volumeMounts/-", "value": mount},
    ]
    with patching(namespace, patch):
        result = crenel("run", *kubernetes, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert "the cluster has mounted a volume at /var/run/secrets/cloud" in result.stderr


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        (["shareProcessNamespace"], True, "set shareProcessNamespace"),
        (["volumes", 0], {"name": "files", "nfs": {}}, "replaced the volume files"),
        (["initContainers"], [{"name": "a", "volumeMounts": [{"name": "init"}]}], "container a"),
        (["containers", 1, "command", 0], "/vault-env", "changed its command"),
        (["containers", 1, "envFrom"], [{"secretRef": {}}], "changed its envFrom"),
        (["containers", 1, "env", 0, "value"], "/agent.so", "changed its LD_PRELOAD"),
        (["containers", 1, "livenessProbe"], {"exec": {}}, "changed its livenessProbe"),
        (["containers", 1, "volumeMounts", 0, "readOnly"], False, "the mount at /crenel/host"),
        (["containers", 1, "securityContext", "privileged"], True, "changed its privileged"),
    ],
)
def test_each_change_that_could_open_the_sandbox_is_named(workspace, path, value, said):
    asked = pod_spec.manifest(merge(Project(workspace, None), [{"image": ["a"]}]), ["python3"], [])
    admitted = copy.deepcopy(asked)
    assert admission.added_variables(asked, admitted) == ["LD_PRELOAD", "LD_AUDIT"]
    changed = admitted["spec"]
    for key in path[:-1]:
        changed = changed[key]
    changed[path[-1]] = value
    with pytest.raises(CrenelError, match=said):
        admission.added_variables(asked, admitted)
