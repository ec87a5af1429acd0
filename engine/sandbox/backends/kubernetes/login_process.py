"""Turns a `Kubeconfig` on stdin into a `Login`, or an error's text, on stdout. Both are pickled.

It uses the parts of the library's loader and not `load_kube_config`, which takes the current
context from the last file where `kubectl` takes the first, leaves keys in temporary files, and goes
on anonymously when an exec plugin fails.
"""

# pyright: reportMissingTypeStubs=false, reportUnknownVariableType=false

import base64
import os
import pickle
import shutil
import signal
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import kubernetes.config
import requests.utils
import yaml

from ....model.project import former_workspace
from ....model.trusted_exec import TrustedExecutables, user_program
from ....policy.hosts import is_localhost
from ....util.errors import CrenelError, error_context, unknown
from .errors import quoted
from .login import Kubeconfig, Login, Tls, tls_context

IN_CLUSTER = "in-cluster"
"""Stands for the context where there is no kubeconfig, and Crenel itself runs in a pod."""

_library: Any = kubernetes.config
_ACCOUNT = Path(_library.incluster_config.SERVICE_TOKEN_FILENAME).parent


class _Entry:
    """Holds a cluster or a user of a kubeconfig, and reads the files that it names."""

    def __init__(self, fields: dict[str, Any], file: str, trusted: TrustedExecutables) -> None:
        self.fields, self.folder, self._trusted = fields, Path(file).parent, trusted

    def pem(self, key: str) -> bytes:
        data = self.fields.get(f"{key}-data")
        return base64.b64decode(data) if data else self.file(key)

    def file(self, key: str) -> bytes:
        if not (name := self.fields.get(key)):
            return b""
        _check_place(path := self.folder / name, self._trusted)
        with error_context(f"cannot read the kubeconfig's {key}, {path}", OSError):
            return path.read_bytes()


def _check_place(path: Path, trusted: TrustedExecutables) -> None:
    """Raises CrenelError if a sandbox can write to the path, or one of another project could."""
    others = (former_workspace(each) for each in (path, Path(os.path.realpath(path))))
    if (
        folder := "the workspace"
        if trusted.traverses_writable(path)
        else next(filter(None, others), None)
    ):
        raise CrenelError(
            f"a sandbox can write to {path}, so Crenel takes no login from it. Move it out of "
            f"{folder}"
        )


def read(kubeconfig: Kubeconfig) -> Login:
    trusted = TrustedExecutables(map(Path, kubeconfig.writable))
    for file in kubeconfig.files:
        _check_place(Path(file), trusted)
    merger = _merged(kubeconfig)
    # The first file that names a current context decides.
    currents: list[str] = [each.get("current-context") for each in merger.config_files.values()]
    name = kubeconfig.context or next(filter(None, currents), None)
    if not name:
        raise CrenelError("your kubeconfig has no current context. Choose one with --context NAME")

    def entry(kind: str, name: str) -> _Entry:
        nodes = {node["name"]: node for node in merger.config.value[f"{kind}s"]}
        if name not in nodes:
            raise (
                unknown(f"kubeconfig {kind}", name, nodes)
                if nodes
                else CrenelError(f"your kubeconfig has no {kind} {name!r}, nor any other")
            )
        return _Entry(nodes[name].value.get(kind) or {}, nodes[name].path, trusted)

    context = entry("context", name).fields
    cluster = entry("cluster", context.get("cluster", ""))
    user = entry("user", context["user"]) if context.get("user") else _Entry({}, "/", trusted)
    with error_context(f"context {quoted(name)}"):
        login = _login(cluster, user, [*map(Path, kubeconfig.writable)])
    return login._replace(context=name, namespace=str(context.get("namespace") or "default"))


def _merged(kubeconfig: Kubeconfig) -> Any:
    """Returns the library's merger, with every file loaded that has something in it."""
    merger = _library.kube_config.KubeConfigMerger("")
    for file in kubeconfig.files:
        if os.path.exists(file) and os.path.getsize(file):
            try:
                merger.load_config(file)
            except OSError as error:
                raise CrenelError(f"cannot read the kubeconfig {file}: {error.strerror}") from None
            except (yaml.YAMLError, _library.ConfigException, *_BAD_SHAPE) as error:
                # The parser's own message quotes the line, which may hold a token.
                mark = getattr(error, "problem_mark", None)
                place = f"{file}:{mark.line + 1}" if mark else file
                raise CrenelError(f"{place} is not a valid kubeconfig") from None
    if merger.config:
        return merger
    if "KUBERNETES_SERVICE_HOST" in os.environ and (_ACCOUNT / "token").exists():
        return _in_cluster(merger)
    raise CrenelError(
        f"there is no kubeconfig at {' or '.join(kubeconfig.files)}. Get one from your cluster's "
        "provider, or set KUBECONFIG to its path"
    )


def _in_cluster(merger: Any) -> Any:
    """Fills the merger with a kubeconfig for the service account of the pod that Crenel is in."""
    found = _library.kube_config.Configuration()
    _library.load_incluster_config(found)
    namespace = (_ACCOUNT / "namespace").read_text().strip()
    entries = {
        "cluster": {"server": found.host, "certificate-authority": found.ssl_ca_cert},
        "user": {"tokenFile": str(_ACCOUNT / "token")},
        "context": {"cluster": IN_CLUSTER, "user": IN_CLUSTER, "namespace": namespace},
    }
    node = _library.kube_config.ConfigNode
    lists = {
        f"{kind}s": [node(kind, {"name": IN_CLUSTER, kind: fields}, "/")]
        for kind, fields in entries.items()
    }
    merger.config_merged = node(IN_CLUSTER, lists)
    merger.config_files[IN_CLUSTER] = {"current-context": IN_CLUSTER}
    return merger


def _login(cluster: _Entry, user: _Entry, writable: list[Path]) -> Login:
    server = _server(cluster.fields.get("server") or "")
    token = user.file("tokenFile").decode().strip() or user.fields.get("token")
    certificate, key, expires = user.pem("client-certificate"), user.pem("client-key"), None
    if provider := user.fields.get("auth-provider"):
        token = token or _provider_token(provider)
    if user.fields.get("exec") and not (token or certificate):
        status = _run_plugin(cluster, user, writable)
        token = status.get("token")
        certificate = status.get("clientCertificateData", "").encode()
        key = status.get("clientKeyData", "").encode()
        if not (token or certificate):
            raise CrenelError("its exec plugin gave neither a token nor a certificate")
        if until := status.get("expirationTimestamp"):
            expires = datetime.fromisoformat(until).timestamp()
    verify = not cluster.fields.get("insecure-skip-tls-verify")
    tls = Tls(verify, cluster.pem("certificate-authority"), certificate, key)
    with error_context("its certificates or its key cannot be used", OSError):
        tls_context(tls)
    # As with `kubectl`, no credential goes over plain HTTP, which is for `kubectl proxy`.
    headers = tuple(_headers(user.fields, token)) if server.startswith("https:") else ()
    if not all(text.isascii() and text.isprintable() for pair in headers for text in pair):
        raise CrenelError("its token or user name has a character that no header can carry")
    name = cluster.fields.get("tls-server-name")
    named = filter(None, map(user.fields.get, ("tokenFile", "client-key")))
    files = tuple(user.folder / each for each in named)
    return Login("", "", server, tls, headers, name, _proxy(cluster, server), expires, files)


def _server(text: str) -> str:
    """Returns the server's URL, less any password in it."""
    url = urlsplit(text if "://" in text else f"https://{text}")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise CrenelError("its cluster's `server` is not an http or https URL")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


def _proxy(cluster: _Entry, server: str) -> str | None:
    url = urlsplit(server)
    host = str(url.hostname)
    proxy = cluster.fields.get("proxy-url")
    if not (proxy or is_localhost(host) or host == "::1" or host.startswith("127.")):
        proxy = requests.utils.get_environ_proxies(server).get(url.scheme)
    if not proxy:
        return None
    scheme, _, rest = proxy.rpartition("://")
    if scheme not in ("", "http", "socks5", "socks5h"):
        raise CrenelError(
            f"its proxy is {quoted(scheme)}://, and Crenel takes http:// or socks5://"
        )
    return f"{scheme.removesuffix('h') or 'http'}://{rest}"


def _provider_token(provider: dict[str, Any]) -> str:
    """Returns the token that `kubectl` has stored for OIDC. It has dropped the other providers."""
    if provider.get("name") == "oidc" and (token := provider.get("config", {}).get("id-token")):
        return token
    raise CrenelError(
        f"its auth-provider, {quoted(provider.get('name'))}, is not supported or has no id-token. "
        "Use your provider's exec plugin"
    )


def _headers(user: dict[str, Any], token: str | None) -> Iterator[tuple[str, str]]:
    if token:
        yield "Authorization", f"Bearer {token}"
    elif user.get("username"):
        pair = f"{user['username']}:{user.get('password', '')}"
        yield "Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(key):
            yield header, user[key]
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", group
    for key, values in dict(user.get("as-user-extra") or {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _run_plugin(cluster: _Entry, user: _Entry, writable: list[Path]) -> dict[str, str]:
    """Runs the user's exec plugin, unless a sandbox could have changed it. Returns its status."""
    plugin = user.fields["exec"]
    name = plugin["command"]
    command = str(user.folder / name) if "/" in name else name
    with error_context(f"its exec plugin, {quoted(name)}"):
        if not shutil.which(command):
            hint = quoted(plugin.get("installHint") or "Install it")
            raise CrenelError(f"there is no such program outside the workspace. {hint}")
        # The values of its variables are checked as its arguments are, since `PYTHONPATH` and its
        # like name code too.
        values = [each["value"] for each in plugin.get("env") or ()]
        program = user_program([command, *(plugin.get("args") or ()), *values], writable)[0][0]
        _check_place(Path(program), TrustedExecutables(writable))
        node = _library.kube_config.ConfigNode
        provider = _library.exec_provider.ExecProvider(
            node("exec", plugin | {"command": program}), "/", node("cluster", cluster.fields)
        )
        try:
            return provider.run()
        except (_library.ConfigException, OSError) as error:
            said = quoted(error).removeprefix("exec: ")
            raise CrenelError(f"{said}. Log in again, so that `kubectl get pods` works") from None


# What the values of a hand-edited file raise where they have the wrong type.
_BAD_SHAPE = (AttributeError, KeyError, TypeError, ValueError)


def main() -> None:
    # A session of its own lets it end a plugin that hangs, with that plugin's children.
    os.setsid()
    signal.signal(signal.SIGTERM, lambda _number, _frame: os.killpg(0, signal.SIGKILL))
    kubeconfig = pickle.load(sys.stdin.buffer)
    try:
        answer = read(kubeconfig)
    except CrenelError as error:
        answer = str(error)
    except (_library.ConfigException, *_BAD_SHAPE) as error:
        answer = (
            f"your kubeconfig has an entry of the wrong form ({type(error).__name__}). "
            "See what `kubectl config view` says of it"
        )
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # Unloading the library would take another 50 ms.


if __name__ == "__main__":
    main()
