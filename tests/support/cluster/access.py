"""Reaches a running cluster from any process: its namespaces, its images and its API."""

import fcntl
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from support.fixtures import eventually

HERE = Path(__file__).parent
TOOLS = Path(os.environ.get("CRENEL_TEST_CLUSTER_TOOLS") or Path.home() / ".cache/crenel-cluster")
NODE_ADDRESS = "10.88.0.1"
# Each user's group. Only `admin` may do anything without a RoleBinding.
USERS = {"admin": "system:masters", "developer": "developers", "stranger": "strangers"}
# The lines of config.yaml with which any number of runs fit on the one node.
SMALL_REQUESTS = "kubernetes.cpu_request: 0.01\nkubernetes.memory_request: 32m"


class Refused(Exception):
    """The API server answered with an error."""


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)

    @property
    def url(self):
        """The address of the shared API server, on the loopback of whoever started the cluster."""
        return (self.folder / "url").read_text()

    def token(self, user):
        rows = (line.split(",") for line in (self.folder / "tokens.csv").read_text().splitlines())
        return next(token for token, name, *_ in rows if name == user)

    def write_kubeconfig(self, path, namespace="default", user="admin", url=None):
        authority = str(self.folder / "certificate.pem")
        parts = {
            "cluster": {"server": url or self.url, "certificate-authority": authority},
            "user": {"token": self.token(user)},
            "context": {"cluster": "test", "user": "test", "namespace": namespace},
        }
        lists = {f"{kind}s": [{"name": "test", kind: part}] for kind, part in parts.items()}
        head = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        path.write_text(json.dumps(head | lists))
        return path

    def request(self, method, path, body=None, url=None):
        """Makes one request as the administrator, and returns the answer, decoded if it is JSON."""
        context = ssl.create_default_context(cafile=self.folder / "certificate.pem")
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token('admin')}"}
        headers["Content-Type"] = f"application/{kind}"
        server = HTTPSConnection((url or self.url).removeprefix("https://"), context=context)
        try:
            server.request(method, path, body and json.dumps(body), headers)
            answer = server.getresponse()
            text = answer.read().decode()
        finally:
            server.close()
        if answer.status >= 400:
            raise Refused(f"{method} {path}: {answer.status} {text}")
        return json.loads(text) if "json" in answer.getheader("Content-Type", "") else text

    def on_node(self, *command):
        """Returns a command line that runs the command in the node's namespaces."""
        holder = f"/proc/{(self.folder / 'pid').read_text()}/ns"
        kinds = {"net": "net", "mount": "mnt", "uts": "uts", "ipc": "ipc"}
        entered = (f"--{kind}={holder}/{name}" for kind, name in kinds.items())
        path = f"PATH={TOOLS}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        environment = ("env", "-i", "-C", self.folder, path, f"CRENEL_TEST_CLUSTER={self.folder}")
        return ["nsenter", *entered, f"--pid={holder}/pid_for_children", *environment, *command]

    def spawn(self, *command, **options):
        """Starts a program on the node, which writes to a log in the cluster's folder."""
        with (self.folder / f"{Path(command[0]).name}.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            line = self.on_node(*command)
            return subprocess.Popen(line, start_new_session=True, **streams, **options)

    def load(self, engine, image, shown=()):
        """Copies an image from the Docker engine, once, and returns its name.

        Its containers see the machine's folders in `shown`, read-only.
        """
        with (self.folder / f"{image}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (listed := self.folder / "shown" / image).exists():
                command = self.on_node("ctr", "--namespace=k8s.io", "images", "import", "-")
                archive = b"".join(engine.api.get_image(image))
                subprocess.run(command, input=archive, check=True, stdout=subprocess.DEVNULL)
                bind = {"type": "bind", "options": ["rbind", "ro"]}
                mounts = [bind | {"source": path, "destination": path} for path in shown]
                listed.write_text(json.dumps(mounts))
        return image


class ApiServer:
    """An API server of the cluster, with an address on this process's loopback.

    All of them share one etcd, so a test can stop its own and disturb no other test.
    """

    def __init__(self, cluster, inner_port=None):
        self._cluster, self._processes = cluster, []
        # Bound and not listening: it keeps the port, and refuses clients while the server is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self._address = self._reserved.getsockname()
        # Below the ports that the node's kernel hands out.
        self._inner_port = inner_port or self._address[1] - 30_000
        self.url = f"https://127.0.0.1:{self._address[1]}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reserved.close()

    def start(self):
        server = self._cluster.spawn(
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379"),
            *(f"--secure-port={self._inner_port}", f"--advertise-address={NODE_ADDRESS}"),
            *("--tls-cert-file=certificate.pem", "--tls-private-key-file=key.pem"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
            "--service-account-issuer=https://cluster.test",
            "--service-cluster-ip-range=10.88.2.0/24",
            "--kubelet-preferred-address-types=InternalIP",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--endpoint-reconciler-type=none",
        )
        self._processes = [server, self._forwarder()]
        eventually(self._is_ready, 150)

    def stop(self):
        """Kills the server, as a crash would."""
        while self._processes:
            _kill(self._processes.pop())

    def restart(self):
        self.stop()
        self.start()

    def drop_connections(self):
        """Ends every connection to the server, as a load balancer may. It takes no time."""
        _kill(self._processes.pop())
        self._processes.append(self._forwarder())

    def _forwarder(self):
        with socket.create_server(self._address, backlog=512, reuse_port=True) as listener:
            arguments = (HERE / "forwarder.py", str(listener.fileno()), str(self._inner_port))
            return self._cluster.spawn(
                sys.executable, "-I", *arguments, pass_fds=[listener.fileno()]
            )

    def _is_ready(self):
        log = self._cluster.folder / "kube-apiserver.log"
        assert self._processes[0].poll() is None, log.read_text()[-2000:]
        try:
            return self._cluster.request("GET", "/readyz", url=self.url)
        except (OSError, HTTPException, Refused):
            return False


def _kill(nsenter):
    """Kills the program that nsenter runs, and waits until its sockets are closed."""
    children = Path(f"/proc/{nsenter.pid}/task/{nsenter.pid}/children")
    eventually(lambda: nsenter.poll() is not None or children.read_text())
    if nsenter.returncode is None:
        os.kill(int(children.read_text()), signal.SIGKILL)
        nsenter.wait()
