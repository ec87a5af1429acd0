"""Reaches the API server of one context, with a new connection for each request.

It holds no socket, thread or lock, so it can be pickled, and used from any thread or fork.
"""

import http.client
import json
import socket
import ssl
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from ....config.kubernetes_values import checked_namespace
from ....config.settings import SandboxSettings
from ....util.errors import CrenelError, error_context
from . import refusals
from .errors import ApiError, LoginFailed, Unreachable, quoted
from .login import Kubeconfig, Login, log_in, tls_context

type ApiObject = dict[str, Any]

# An admission webhook may take 30 s by itself.
REQUEST_TIMEOUT = 35
CONNECT_TIMEOUT = 10
# A server that has just started may refuse a login until it has reached that login's issuer.
WARM_UP_SECONDS = 10
ANSWER_LIMIT = 8 << 20


class Connection(NamedTuple):
    """Holds a TCP connection that leads to the API server, and what a request on it needs."""

    socket: socket.socket
    tls: ssl.SSLContext | None
    server_name: str
    host: str
    """The value of the `Host` header."""
    prefix: str
    """What stands before every path, where the server is behind a gateway."""
    headers: Sequence[tuple[str, str]]

    def secured(self) -> "socket.socket":
        """Returns the socket, after the TLS handshake if the server has one."""
        if not self.tls:
            return self.socket
        return self.tls.wrap_socket(self.socket, server_hostname=self.server_name)


class Cluster:
    def __init__(self, kubeconfig: Kubeconfig, namespace: str | None = None) -> None:
        """Logs in, and contacts no API server yet. Later logins keep to the same context."""
        self._login: Login | None = (login := log_in(kubeconfig))
        self.kubeconfig = kubeconfig._replace(context=login.context)
        self.context, self.server = login.context, login.server
        self.credential_files = [*map(Path, kubeconfig.files), *login.files]
        with error_context(f"context {quoted(self.context)}"):
            self.namespace = checked_namespace(namespace or login.namespace)
        self._down_at = 0.0

    @staticmethod
    def of(settings: SandboxSettings) -> "Cluster":
        """Returns the cluster that the settings choose. The sandboxes of a run share one login."""
        chosen, workspace = settings.kubernetes, settings.project.workspace
        kubeconfig = Kubeconfig.of_user(chosen.context, workspace, sorted({*settings.writable}))
        return _shared(kubeconfig, chosen.namespace)

    def __str__(self) -> str:
        return f"{quoted(self.context)} ({quoted(self.server)})"

    def pod_path(self, name: str = "") -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{name}".rstrip("/")

    def exec_path(self, pod: str, container: str, command: Sequence[str]) -> str:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        query = urlencode({"container": container, "command": command, **streams}, doseq=True)
        return f"{self.pod_path(pod)}/exec?{query}"

    @property
    def is_logged_in(self) -> bool:
        """Says whether a request can be made without waiting for a new login."""
        return bool(self._login and not self._login.expires_soon)

    def forget_login(self) -> None:
        """Makes the next connection log in again, as is needed after a 401."""
        self._login = None

    def connect(self, timeout: float = CONNECT_TIMEOUT) -> Connection:
        """Renews the login if it has expired, and dials the server, through any proxy."""
        login, url = self._fresh_login(), urlsplit(self.server)
        host, is_secure = str(url.hostname), url.scheme == "https"
        address = host, url.port or (443 if is_secure else 80)
        try:
            if login.proxy:
                dialled = _through_proxy(login.proxy, address, timeout)
            else:
                dialled = socket.create_connection(address, timeout)
            dialled.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            raise self._unreachable(error) from None
        tls = tls_context(login.tls) if is_secure else None
        name = login.server_name or host
        return Connection(dialled, tls, name, url.netloc, url.path, login.headers)

    def request(
        self,
        method: str,
        path: str,
        body: ApiObject | None = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> ApiObject:
        """Returns the server's answer. Raises Unreachable if it is worth asking again."""
        status, answer = self._exchange(method, path, body, timeout)
        if status == 401:
            self.forget_login()
        elif status == 403:
            self.check_ready(timeout)
        if status in (401, 403):
            status, answer = self._exchange(method, path, body, timeout)
        if status // 100 != 2:
            raise self.refusal(status, answer)
        if not (found := _as_object(answer)):
            raise CrenelError(f"{self} does not answer as a Kubernetes API server does")
        return found

    def check_ready(self, timeout: float = REQUEST_TIMEOUT) -> None:
        """Raises Unreachable if the server has just started, and has not read its roles yet.

        Until it has, it refuses even this request, which every login may make.
        """
        status, answer = self._exchange("GET", "/readyz", None, timeout)
        if status >= 500 or (status == 403 and b"/readyz" in answer):
            raise Unreachable(f"the API server of {self} is not ready, or refuses you everything")

    def refusal(self, status: int, body: bytes) -> ApiError | Unreachable:
        """Returns the error for an answer that is no success, with the fix where one is known."""
        found = _as_object(body)
        reason = str(found.get("reason", ""))
        message = quoted(found.get("message") or f"HTTP status {status}")
        is_warming_up = status == 401 and time.time() < self._down_at + WARM_UP_SECONDS
        if is_warming_up or refusals.is_passing(status, reason, message):
            return Unreachable(f"the API server of {self} cannot serve just now: {message}")
        text = refusals.explain(status, message, quoted(self.context), self.namespace)
        return ApiError(text, status, reason, message)

    def _fresh_login(self) -> Login:
        login = self._login
        if not login or login.expires_soon:
            login = log_in(self.kubeconfig)
            if login.server != self.server:
                raise LoginFailed(f"the context {self} now names another server")
            self._login = login
        return login

    def _exchange(
        self, method: str, path: str, body: ApiObject | None, timeout: float
    ) -> tuple[int, bytes]:
        connection = self.connect(min(timeout, CONNECT_TIMEOUT))
        content = json.dumps(body).encode() if body else b""
        client = http.client.HTTPConnection(connection.host)
        try:
            client.sock = connection.secured()
            client.sock.settimeout(timeout)
            client.putrequest(method, connection.prefix + path, skip_host=True)
            for header in (
                *connection.headers,
                *(("Host", connection.host), ("User-Agent", "crenel")),
                *(("Accept", "application/json"), ("Content-Type", "application/json")),
                ("Content-Length", str(len(content))),
            ):
                client.putheader(*header)
            client.endheaders(content)
            with client.getresponse() as response:
                answer = response.read(ANSWER_LIMIT)
                if response.length:
                    raise http.client.IncompleteRead(b"", response.length)
                return response.status, answer
        except ssl.SSLCertVerificationError as error:
            raise CrenelError(
                f"the certificate of {self} is not one that your kubeconfig trusts: "
                f"{quoted(error.verify_message)}. Get the cluster's kubeconfig again"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error) from None
        finally:
            client.close()
            connection.socket.close()

    def _unreachable(self, error: Exception) -> Unreachable:
        self._down_at = time.time()
        cause = quoted(getattr(error, "strerror", None) or error)
        return Unreachable(f"the API server of {self} does not answer: {cause}")


_shared = cache(Cluster)


def _through_proxy(proxy: str, address: tuple[str, int], timeout: float) -> socket.socket:
    import python_socks
    from python_socks.sync import Proxy

    dialler: Any = Proxy
    try:
        # As with `kubectl`, the proxy looks the name up.
        options = {"rdns": True} if proxy.startswith("socks") else {}
        return dialler.from_url(proxy, **options).connect(*address, timeout)
    except (python_socks.ProxyError, ValueError) as error:
        raise OSError(f"its proxy: {error}") from None


def _as_object(body: bytes) -> ApiObject:
    try:
        found: Any = json.loads(body)
        return {**found}
    except (ValueError, TypeError, RecursionError):
        return {}
