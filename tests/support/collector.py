"""A real OTLP receiver, for HTTP and gRPC: Datadog's test agent, installed on first use."""

import base64
import fcntl
import json
import random
import shutil
import socket
import subprocess
import sys
import urllib.request
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from support.backends import missing
from support.fixtures import eventually

REQUIREMENTS = Path(__file__).parents[1] / "engine/export/receiver-requirements.txt"


def installed():
    """Its program, in an environment inside that of the tests."""
    folder = Path(sys.prefix, f"otlp-receiver-{zlib.crc32(REQUIREMENTS.read_bytes()):x}")
    with REQUIREMENTS.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
            options = ["--quiet", "--no-deps", "--no-compile", "-r", REQUIREMENTS]
            if subprocess.run([*pip, *options]).returncode:
                missing(f"the packages of {REQUIREMENTS.name}")
            (folder / "ready").touch()
    return folder / "bin/ddapm-test-agent"


class Collector:
    def __init__(self, folder):
        program, (unused, http, grpc) = installed(), free_ports(3)
        self.url, self.grpc_url = f"http://127.0.0.1:{http}", f"http://127.0.0.1:{grpc}"
        ports = [f"--port={unused}", f"--otlp-http-port={http}", f"--otlp-grpc-port={grpc}"]
        command = [program, "--host=127.0.0.1", *ports, "--disable-llmobs-data-forwarding"]
        environment = {"HOME": str(folder), "PYTHONUNBUFFERED": "1"}
        self._log = folder / "log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log
            )
        eventually(self._is_ready)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def spans(self, run_id):
        return self._items("traces", "spans", "spans", run_id)

    def logs(self, run_id):
        return self._items("logs", "logs", "log_records", run_id)

    def requests(self):
        return self._get("requests")

    def _items(self, signal, name, key, run_id):
        """With plain attributes, hex ids, and the attributes of their `resource`."""
        found = [
            plain(item) | {"resource": plain(resource["resource"])["attributes"]}
            for request in self._get(signal)
            for resource in request[f"resource_{name}"]
            for scope in resource[f"scope_{name}"]
            for item in scope[key]
        ]
        return [item for item in found if item["trace_id"] == run_id]

    def _get(self, what):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/test/session/{what}", timeout=60) as response:
            return json.load(response)

    def _is_ready(self):
        assert self._process.poll() is None, self._log.read_text()
        return "Running OTLP GRPC server" in self._log.read_text()


def free_ports(count):
    """Below those that the kernel hands out, so that they stay free until the receiver is up."""
    ports = set()
    while len(ports) < count:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20000, 32000)))
            ports.add(probe.getsockname()[1])
    return ports


def plain(item):
    ids = {key: base64.b64decode(item[key]).hex() for key in item if key.endswith("_id")}
    return (
        item | ids | {"attributes": value({"kvlist_value": {"values": item.get("attributes", [])}})}
    )


def value(wrapped):
    match wrapped:
        case {"int_value": number}:
            return int(number)
        case {"array_value": array}:
            return [value(each) for each in array.get("values", [])]
        case {"kvlist_value": pairs}:
            return {pair["key"]: value(pair["value"]) for pair in pairs.get("values", [])}
    return next(iter(wrapped.values()), None)


@pytest.fixture(scope="session")
def collector(tmp_path_factory):
    server = Collector(tmp_path_factory.mktemp("collector"))
    yield server
    server.stop()
