"""The real proxy, authorizer and recorder on loopback listeners, with no sandbox around the client.

Only the host's resolver is a mock, so that no test can send a query anywhere.
"""

import asyncio
import socket
import ssl
import struct
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest
import uvloop

from crenel.engine.approvals.authorizer import Authorizer
from crenel.engine.config.policy_lines import statement_from
from crenel.engine.config.settings import Settings
from crenel.engine.model.project import Project
from crenel.engine.policy.policy import Policy
from crenel.engine.policy.rules import split_words
from crenel.engine.proxy.ca import CertificateAuthority
from crenel.engine.proxy.dns import FakeIpResolver
from crenel.engine.proxy.server import Proxy
from crenel.engine.proxy.tls import TlsContexts
from support import records
from support.origins import Origin, OriginAuthority, RawOrigin

PATIENCE = 60
ADDED = dict.fromkeys(("a.test", "b.test", "xn--bcher-kva.test"), "127.0.0.1")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def dns_query(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return b"id" + struct.pack("!5H", 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def read_until(connection, end=b"\r\n\r\n"):
    data = b""
    while not data.endswith(end):
        byte = connection.recv(1)
        assert byte, f"the connection ended after {data!r}"
        data += byte
    return data


class Loop(uvloop.Loop):
    def __init__(self):
        super().__init__()
        self.zone, self.lookups = {}, []

    async def getaddrinfo(self, host, port, **options):
        if str(host).startswith("127."):  # uvloop asks about each address that it connects to.
            return await super().getaddrinfo(host, port, **options)
        self.lookups.append(host.decode())
        if host.decode() not in self.zone:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        kind = (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "")
        return [(*kind, (address, port)) for address in self.zone[host.decode()]]


class Served:
    """Runs in a thread of its own. `call` reaches anything that lives on its loop."""

    def __init__(self, folder, rules, min_level="info", credentials=(), zones=None, **fields):
        policy = Policy(statement_from(split_words(line), "test") for line in rules)
        policy = policy.with_zones(zones or {})
        settings = Settings(Project.at(folder), policy, **{"add_hosts": ADDED} | fields)
        authority = CertificateAuthority("Crenel test run")
        self.ca = folder / f"run-ca-{id(self)}.pem"
        self.ca.write_bytes(authority.pem)
        self.faults = []
        self.loop = Loop()
        self.loop.set_exception_handler(lambda _, context: self.faults.append(context))
        self._tasks = set()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.recorder = self.call(lambda: records.start_run(min_level=min_level))
        self.authorizer = self.call(Authorizer, settings, self.recorder, lambda: False)
        parts = TlsContexts(authority, settings.upstream_ca), FakeIpResolver.for_sandbox(settings)
        self.proxy = self.call(
            Proxy, settings, self.authorizer, self.recorder, *parts, "0" * 16, credentials
        )
        self._listeners = []
        self.port = self.call(self._listen, None)
        self.url = f"http://127.0.0.1:{self.port}"

    def call(self, function, *arguments):
        async def run():
            result = function(*arguments)
            return await result if asyncio.iscoroutine(result) else result

        return asyncio.run_coroutine_threadsafe(run(), self.loop).result(PATIENCE)

    def door(self, host, port):
        """A loopback port that stands for the sandbox's redirection of a connect to `host`."""
        address = socket.inet_ntoa(self.call(self.proxy.resolver.answer, dns_query(host))[-4:])
        return self.call(self._listen, (address, port))

    def connect(self, host, port):
        return socket.create_connection(("127.0.0.1", self.door(host, port)), PATIENCE)

    def client_context(self):
        context = ssl.create_default_context(cafile=self.ca)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def curl_command(self, *arguments):
        start = ["curl", "-qsS", "--max-time", PATIENCE, "--cacert", self.ca, "-x", self.url]
        return [str(word) for word in (*start, *arguments)]

    def curl(self, *arguments, **options):
        return subprocess.run(self.curl_command(*arguments), capture_output=True, **options)

    def start_curl(self, *arguments):
        return subprocess.Popen(self.curl_command(*arguments), stdout=subprocess.PIPE)

    def network(self, count=1):
        """The record's requests, once there are `count` of them."""
        eventually(lambda: self.recorder.counts["requests"] >= count)
        entries = self.call(records.read, self.recorder, "network.jsonl")
        assert len(entries) == count
        return entries

    def events(self, name):
        events = self.call(records.read, self.recorder, "events.jsonl")
        return [event for event in events if event["event"] == name]

    def question(self):
        return eventually(lambda: self.call(self.authorizer.questions))[0]

    def answer(self, allow=True, scope="once"):
        question = self.question()
        which = {"question": question["id"], "newest": question["newest"]}
        how = {"allow": allow, "scope": scope, "applies_to": "host", "by": "test"}
        self.call(self.authorizer.answer, which | how)

    def close(self):
        self.call(self._close)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        assert not self.faults

    async def _close(self):
        for listener in self._listeners:
            self.loop.remove_reader(listener)
            listener.close()
        await self.proxy.close()
        await asyncio.gather(*self._tasks)
        self.authorizer.close()
        self.recorder.close(0, "command")

    def _listen(self, dialled):
        def accept():
            task = self.loop.create_task(self.proxy.serve(listener.accept()[0], dialled))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._listeners.append(listener)
        self.loop.add_reader(listener, accept)
        return listener.getsockname()[1]


class Network:
    """Starts servers and proxies, and stops them when the test ends."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.authority = OriginAuthority(folder)

    def origin(self, *hosts, tls=True):
        return self.stack.enter_context(Origin(self.authority if tls else None, *hosts))

    def raw(self, serve, context=None):
        return self.stack.enter_context(RawOrigin(serve, context))

    def proxy(self, *rules, **fields):
        """A server in place of a rule stands for the rule that allows HTTP to it as a.test."""
        lines = [r if isinstance(r, str) else f'net allow_http "a.test:{r.port}"' for r in rules]
        served = Served(self.folder, lines, **{"upstream_ca": self.authority.path} | fields)
        self.stack.callback(served.close)
        return served


@pytest.fixture
def net(tmp_path, monkeypatch):
    # On a loaded machine, a slow client must not be taken for one that waits for the server.
    monkeypatch.setattr("crenel.engine.proxy.client_connection.SILENCE", PATIENCE)
    monkeypatch.setattr("crenel.engine.proxy.client_connection.SILENCE_IF_HTTP", PATIENCE)
    with ExitStack() as stack:
        yield Network(tmp_path, stack)
