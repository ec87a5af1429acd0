"""Starts the cluster's programs, and removes all that they leave."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.cluster.access import HERE, NODE_ADDRESS, TOOLS, USERS, ApiServer, Cluster
from support.cluster.images import pause_image
from support.fixtures import eventually

_CGROUPS = Path("/sys/fs/cgroup")
# No controller watches the node, so a busy machine never gets it marked as lost.
_CONTROLLERS = (
    "clusterrole-aggregation,garbagecollector,namespace,resourcequota,root-ca-cert-publisher,"
    "serviceaccount"
)


@contextmanager
def running(folder, engine):
    """Yields a cluster whose files are in the folder, which is removed afterwards."""
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        stack.callback(_remove_cgroups, folder)
        stack.enter_context(_namespaces(folder))
        _weight_pods()
        cluster = Cluster(folder)
        pause = pause_image(engine)
        _write_credentials(folder)
        _write_node_settings(folder, pause)
        cluster.spawn("containerd", "--config=containerd.toml")
        # In memory: under load, a wait for the disk would make the API server's requests fail.
        cluster.spawn("etcd", "--data-dir=/var/lib/etcd")
        api = stack.enter_context(ApiServer(cluster, inner_port=6443))
        (folder / "url").write_text(api.url)
        cluster.write_kubeconfig(folder / "kubeconfig")
        cluster.write_kubeconfig(folder / "inner-kubeconfig", url="https://127.0.0.1:6443")
        inner = "--kubeconfig=inner-kubeconfig"
        cluster.spawn(
            *("kubelet", inner, "--config=kubelet.json", f"--node-ip={NODE_ADDRESS}"),
            *(f"--root-dir={folder}/kubelet", "--cert-dir=/var/lib/kubelet-certificates"),
        )
        alone = (inner, "--leader-elect=false", "--secure-port=0")
        cluster.spawn("kube-scheduler", *alone)
        cluster.spawn("kube-controller-manager", *alone, f"--controllers={_CONTROLLERS}")
        cluster.load(engine, pause)
        eventually(lambda: _is_ready(cluster), 150)
        (folder / "ready").touch()
        yield cluster


@contextmanager
def _namespaces(folder):
    """Every process of the cluster ends with this block, or with this process."""
    kinds = ("--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child")
    command = ["unshare", *kinds, sys.executable, "-I", HERE / "init.py", folder, NODE_ADDRESS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as unshare:
        assert unshare.stdout.readline(), "the cluster's namespaces could not be made"
        (folder / "pid").write_text(str(unshare.pid))
        yield


def _write_credentials(folder):
    """One key serves for TLS and for the tokens of service accounts."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cluster"]
    command += ["-addext", f"subjectAltName=IP:127.0.0.1,IP:{NODE_ADDRESS}"]
    command += ["-addext", "keyUsage=digitalSignature,keyEncipherment,keyCertSign"]
    command += ["-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    lines = (f"{os.urandom(16).hex()},{user},{user},{group}\n" for user, group in USERS.items())
    (folder / "tokens.csv").write_text("".join(lines))


def _write_node_settings(folder, pause):
    (folder / "shown").mkdir()
    (folder / "cni").mkdir()
    addresses = {"type": "host-local", "subnet": "10.88.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": addresses}
    (folder / "cni/pods.conf").write_text(json.dumps(network))
    (folder / "containerd.toml").write_text(f"""
        version = 2
        root = "{folder}/containerd"
        state = "{folder}/containerd-state"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{pause}"
        disable_hugetlb_controller = true
        restrict_oom_score_adj = true
        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = "{TOOLS}/lib/cni"
        conf_dir = "{folder}/cni"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options.BinaryName = "{HERE}/runc"
    """)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        # The machine is not the kubelet's to manage: not its cgroups, its firewall or its disk.
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"imagefs.available": "0%", "nodefs.available": "0%"},
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        # With no cgroup for each pod, the kubelet crashes when it thinks that one needs a resize.
        "featureGates": {"InPlacePodVerticalScaling": False},
    }
    (folder / "kubelet.json").write_text(json.dumps(kubelet))


def _is_ready(cluster):
    nodes = cluster.request("GET", "/api/v1/nodes")["items"]
    conditions = (condition for node in nodes for condition in node["status"]["conditions"])
    ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
    return ready and cluster.request("GET", "/api/v1/namespaces/default/serviceaccounts")["items"]


def _weight_pods():
    """Gives the pods' cgroup the weight of ten processes, or a busy machine would starve them."""
    for name, weight in {"cpu/k8s.io/cpu.shares": 10_240, "k8s.io/cpu.weight": 1000}.items():
        file = _CGROUPS / name
        if (file.parents[1] / "cgroup.procs").exists():
            with suppress(OSError):
                file.parent.mkdir(exist_ok=True)
                file.write_text(str(weight))


def _remove_cgroups(folder):
    """Removes the cgroups of containers that ended with the cluster, and their parent if empty."""
    left = [task.name for task in folder.glob("containerd-state/*.task/k8s.io/*")]
    for parent in (*_CGROUPS.glob("*/k8s.io"), _CGROUPS / "k8s.io"):
        for cgroup in (*(parent / name for name in left), parent):
            with suppress(OSError):
                cgroup.rmdir()
