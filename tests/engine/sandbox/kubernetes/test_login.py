"""Logins, against a mock API server on loopback that tells who asked."""

import base64
import json
import os
import pickle
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crenel.engine.model.project import Project
from crenel.engine.sandbox.backends.kubernetes import cluster, login, login_process
from crenel.engine.sandbox.backends.kubernetes.cluster import Cluster
from crenel.engine.sandbox.backends.kubernetes.errors import ApiError, LoginFailed
from crenel.engine.sandbox.backends.kubernetes.login import Kubeconfig
from crenel.engine.util.errors import CrenelError

V1 = "client.authentication.k8s.io/v1"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A certificate for api.test that the server and the client both use, and its key."""
    folder = tmp_path_factory.mktemp("pem")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=ada -keyout key -out certificate"
    names = ["-addext", "subjectAltName=DNS:api.test"]
    subprocess.run([*command.split(), *names], cwd=folder, check=True, capture_output=True)
    return folder / "certificate", folder / "key"


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        token = self.headers["Authorization"]
        asked = {"token": token, "path": self.path, "certified": bool(self.request.getpeercert())}
        asked["groups"] = self.headers.get_all("Impersonate-Group")
        self.send_response(401 if token == "Bearer revoked" else 200)
        self.send_header("Content-Length", str(len(body := json.dumps(asked).encode())))
        self.end_headers()
        self.wfile.write(body)


class Tunnel(socketserver.StreamRequestHandler):
    """Takes CONNECT or SOCKS5, notes the name that is asked for, and leads to the mock."""

    def handle(self):
        read, write = self.rfile.read, self.wfile.write
        if read(1) == b"\5":
            read(read(1)[0])
            write(b"\5\0")
            self.server.asked = read(read(5)[4] + 2)[:-2]
            write(b"\5\0\0\1" + bytes(6))
        else:
            self.server.asked = b"".join(iter(self.rfile.readline, b"\r\n"))
            write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(self.server.target) as far:
            other = {far: self.request, self.request: far}
            while data := (ready := select.select([*other], [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def server(pem):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*pem)
    context.load_verify_locations(pem[0])
    context.verify_mode = ssl.CERT_OPTIONAL
    server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with serving(server):
        yield server


@pytest.fixture
def write(tmp_path, server, pem, workspace, monkeypatch):
    """Writes a kubeconfig with one context, and names it in KUBECONFIG."""

    def write(user, cluster=(), name="dev", path=tmp_path / "kube/config"):
        place = {"server": f"https://127.0.0.1:{server.server_port}", "tls-server-name": "api.test"}
        place["certificate-authority-data"] = base64.b64encode(pem[0].read_bytes()).decode()
        context = {"cluster": name, "user": name, "namespace": f"of-{name}"}
        parts = {"cluster": place | dict(cluster), "user": user, "context": context}
        lists = {f"{kind}s": [{"name": name, kind: part}] for kind, part in parts.items()}
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"current-context": name} | lists))
        monkeypatch.setenv("KUBECONFIG", str(path))
        return path

    return write


@pytest.fixture
def connect(workspace, monkeypatch):
    """Makes a `Cluster`. To be quick, it reads the kubeconfig in this process."""
    monkeypatch.setattr(cluster, "log_in", login_process.read)
    return lambda context=None: Cluster(Kubeconfig.of_user(context, workspace, [workspace]))


def plugin(path, code):
    """Writes an exec plugin whose code sets `status`, and returns its entry."""
    path.parent.mkdir(exist_ok=True)
    answer = f"print(json.dumps(dict(apiVersion={V1!r}, kind='ExecCredential', status=status)))"
    path.write_text(f"#!{sys.executable} -IS\nimport json, os, sys\n{code}\n{answer}\n")
    path.chmod(0o700)
    return {"apiVersion": V1, "command": str(path)}


def test_files_merge_as_for_kubectl(write, connect, tmp_path, monkeypatch):
    first = write({"token": "one"}, name="a", path=tmp_path / "first")
    second = write({"tokenFile": "token", "as": "b", "as-groups": ["x", "y"]}, name="b")
    (second.parent / "token").write_text("two\n")
    third = write({"token": "shadowed"}, name="a", path=tmp_path / "third")
    (empty := tmp_path / "empty").touch()
    files = [tmp_path / "absent", empty, "../first", "", second, third, first]
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files[:-2])))
    assert (connect().context, connect().namespace) == ("a", "of-a")
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    assert connect().request("GET", "/")["token"] == "Bearer one"
    asked = connect("b").request("GET", "/")
    assert (asked["token"], asked["groups"]) == ("Bearer two", ["x", "y"])


def test_a_plugin_is_run_again_when_its_login_expires_or_is_refused(write, connect, tmp_path):
    answers = tmp_path / "answers"
    code = f"status = json.load(open({str(answers)!r}))"
    write({"exec": plugin(tmp_path / "kube/login", code) | {"command": "./login"}})

    def answer(token, until="2999-01-01T00:00:00Z"):
        answers.write_text(json.dumps({"token": token, "expirationTimestamp": until}))

    answer("expired", "2001-01-01T00:00:00Z")
    client = connect()
    answer("revoked")
    with pytest.raises(ApiError, match="may have expired"):
        client.request("GET", "/")
    answer("fresh")
    assert client.request("GET", "/")["token"] == "Bearer fresh"
    answer("not needed yet")
    assert pickle.loads(pickle.dumps(client)).request("GET", "/")["token"] == "Bearer fresh"


def test_a_plugin_runs_apart_from_the_workspace_and_its_key_is_not_left(
    write, workspace, pem, tmp_path, monkeypatch
):
    certificate, key = (file.read_text() for file in pem)
    code = f"""
assert os.getcwd() == "/" and {str(workspace)!r} not in str(os.environ) and os.environ["A"] == "b"
assert json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"]["cluster"]["server"]
status = dict(clientCertificateData={certificate!r}, clientKeyData={key!r})"""
    entry = plugin(tmp_path / "bin/login", code) | {"command": "login", "provideClusterInfo": True}
    write({"exec": entry | {"env": [{"name": "A", "value": "b"}]}})
    plugin(workspace / "bin/login", "sys.exit('the wrong one')")
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("PYTHONPATH", str(workspace))
    monkeypatch.setenv("PATH", f"{workspace}/bin:.:{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.chdir(workspace)
    client = Cluster(Kubeconfig.of_user(None, workspace, [workspace]))
    assert client.request("GET", "/")["certified"]
    assert not os.listdir(scratch) and "PRIVATE" not in repr(vars(client))


def test_nothing_that_a_sandbox_could_write_is_read_or_run(write, connect, workspace, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w'); status = dict(token='t')"
    inside, outside = (plugin(at / "login", code) for at in (workspace, tmp_path / "bin"))
    (tmp_path / "link").symlink_to(workspace)
    (other := tmp_path / "other project").mkdir()
    Project.at(other).state.mkdir(parents=True)
    for user, path in (
        ({"exec": outside}, workspace / "kubeconfig"),
        ({"exec": outside}, tmp_path / "link/kubeconfig"),
        ({"exec": outside}, other / "kubeconfig"),
        ({"exec": inside}, None),
        ({"exec": plugin(other / "login", code)}, None),
        ({"exec": outside | {"args": [f"--config={workspace}/a"]}}, None),
        ({"exec": outside | {"env": [{"name": "PYTHONPATH", "value": str(workspace)}]}}, None),
        ({"tokenFile": str(workspace / "token")}, None),
    ):
        write(user, path=path or tmp_path / "kubeconfig")
        with pytest.raises(CrenelError, match="sandbox can write to"):
            connect()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_gets_the_name_and_a_gateway_its_prefix(write, connect, server, scheme):
    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)) as proxy:
        proxy.target = server.server_address
        url = f"{scheme}://127.0.0.1:{proxy.server_address[1]}"
        write({"token": "t"}, {"server": "https://me:pw@api.test/k8s/c1/", "proxy-url": url})
        client = connect()
        assert client.request("GET", "/version")["path"] == "/k8s/c1/version"
    assert b"api.test" in proxy.asked and client.server == "https://api.test/k8s/c1"


def test_in_a_pod_its_service_account_is_the_login(connect, server, pem, tmp_path, monkeypatch):
    (account := tmp_path / "account").mkdir()
    for name, text in {"token": "t", "namespace": "ci", "ca.crt": pem[0].read_text()}.items():
        (account / name).write_text(text)
    library = "kubernetes.config.incluster_config"
    monkeypatch.setattr(f"{library}.SERVICE_TOKEN_FILENAME", str(account / "token"))
    monkeypatch.setattr(f"{library}.SERVICE_CERT_FILENAME", str(account / "ca.crt"))
    monkeypatch.setattr(login_process, "_ACCOUNT", account)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    client = connect()
    assert (client.context, client.namespace) == ("in-cluster", "ci")
    with (connection := connect("in-cluster").connect()).socket:
        assert connection.headers == (("Authorization", "Bearer t"),)


def test_each_fault_of_a_login_is_named(write, connect, workspace, tmp_path, monkeypatch):
    def complaint(context=None):
        with pytest.raises(CrenelError) as raised:
            connect(context).request("GET", "/")
        return str(raised.value)

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    file = write({"token": "t"})
    assert "unknown kubeconfig context 'dve'. Did you mean dev?" in complaint("dve")
    write({"token": "t"}, {"tls-server-name": "other.test"})
    assert "is not one that your kubeconfig trusts" in complaint()
    write({"exec": plugin(tmp_path / "login", "sys.exit('session \\x1b[2J expired')")})
    assert "expired. Log in again" in complaint() and "\x1b" not in complaint()
    write({"exec": {"apiVersion": V1, "command": "absent-login", "installHint": "brew it"}})
    assert "absent-login: there is no such program outside the workspace. brew it" in complaint()
    write({"auth-provider": {"name": "gcp", "config": {"cmd-path": "/bin/false"}}})
    assert "exec plugin" in complaint()
    file.write_text("users:\n- user: {token: hunter2: [}")
    assert complaint() == f"{file}:2 is not a valid kubeconfig"
    file.write_text("apiVersion: v1")
    assert "no current context" in complaint()
    file.unlink()
    assert f"there is no kubeconfig at {file}" in complaint()
    monkeypatch.setattr(login, "find_spec", lambda _: None)
    with pytest.raises(CrenelError, match=r"\[kubernetes\]"):
        login.log_in(Kubeconfig((), None, ()))


def test_a_plugin_that_hangs_is_given_up(write, workspace, tmp_path, monkeypatch):
    write({"exec": plugin(tmp_path / "login", "import time; time.sleep(170)")})
    monkeypatch.setattr(login, "LOGIN_TIMEOUT", 1)
    with pytest.raises(LoginFailed, match="gave no login within"):
        Cluster(Kubeconfig.of_user(None, workspace, [workspace]))
