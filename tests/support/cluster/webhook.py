"""A mutating admission webhook that applies one JSON patch to the pods of one namespace."""

import base64
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_MARK = {"op": "add", "path": "/metadata/generateName", "value": "patched"}


@contextmanager
def patching(namespace, patch):
    """Runs the webhook on the node's loopback, and enters the block once it is in force."""
    from support.fixtures import eventually

    cluster = namespace.cluster
    command = cluster.on_node(sys.executable, "-I", __file__, json.dumps([*patch, _MARK]))
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as server:
        try:
            port = int(server.stdout.readline())
            cluster.request("POST", _CONFIGURATIONS, _configuration(namespace, port))
            eventually(lambda: _is_in_force(namespace))
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            cluster.request("DELETE", f"{_CONFIGURATIONS}/{namespace.name}")


def _configuration(namespace, port):
    authority = base64.b64encode((namespace.cluster.folder / "certificate.pem").read_bytes())
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"]}
    webhook = {
        "name": "patch.crenel.test",
        "clientConfig": {"url": f"https://127.0.0.1:{port}", "caBundle": authority.decode()},
        "rules": [rule | {"resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 30,
    }
    return {"metadata": {"name": namespace.name}, "webhooks": [webhook]}


def _is_in_force(namespace):
    containers = [{"name": name, "image": "none", "env": [{"name": "A"}]} for name in "ab"]
    pod = {"metadata": {"name": "trial"}, "spec": {"containers": containers}}
    return "generateName" in namespace.create("pods?dryRun=All", pod)["metadata"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = base64.b64encode(sys.argv[1].encode()).decode()
        answer = {"uid": review.pop("request")["uid"], "allowed": True}
        body = json.dumps(
            review | {"response": answer | {"patchType": "JSONPatch", "patch": patch}}
        )
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(
        "certificate.pem", "key.pem"
    )
    listener = socket.create_server(("127.0.0.1", 0))
    webhook = HTTPServer(listener.getsockname(), _Handler, bind_and_activate=False)
    webhook.socket = tls.wrap_socket(listener, server_side=True)
    print(webhook.socket.getsockname()[1], flush=True)
    webhook.serve_forever()
