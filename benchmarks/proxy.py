"""The proxy beside mitmdump: HTTPS on loopback, with recording, redaction and signing on.

    python benchmarks/proxy.py [--seconds 3] [--rounds 3] [--megabytes 512]

The two take turns, and each row is the best of its rounds. Client, proxy and server share the
machine, so the rate for each second of the proxy's own CPU time is printed as well. Linux only.
"""

import argparse
import asyncio
import multiprocessing
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvloop

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.origins import BLOCK, OriginAuthority
from support.proxy_process import ProxyProcess
from support.proxying import eventually

CLIENTS = 16
SMALL = 1024


def serve_origin(listener, context):
    async def serve(reader, writer):
        try:
            while True:
                size = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
                for start in range(0, size, len(BLOCK)):
                    writer.write(BLOCK[: size - start])
                    await writer.drain()
        except (OSError, EOFError):
            writer.close()

    async def run():
        await (await asyncio.start_server(serve, sock=listener, ssl=context)).serve_forever()

    uvloop.run(run())


class Subject:
    """A running proxy, and the name under which it reaches the server."""

    def __init__(self, name, pid, port, ca, host, origin_port):
        self.name, self.pid, self.port, self.ca, self.host = name, pid, port, str(ca), host
        self.authority = f"{host}:{origin_port}"
        self.context = ssl.create_default_context(cafile=ca)
        # OpenSSL's own first choice. A machine's configuration may put a far slower one first.
        self.context.set_ecdh_curve("X25519")

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(
            f"CONNECT {self.authority} HTTP/1.1\r\nHost: {self.authority}\r\n\r\n".encode()
        )
        await reader.readuntil(b"\r\n\r\n")
        await writer.start_tls(self.context, server_hostname=self.host)
        return reader, writer

    async def fetch(self, reader, writer):
        headers = f"Host: {self.authority}\r\nUser-Agent: benchmark\r\nAccept: */*\r\n"
        writer.write(f"GET /{SMALL} HTTP/1.1\r\n{headers}\r\n".encode())
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        await reader.readexactly(SMALL)


def requests(subject, seconds, per_connection):
    async def client(deadline):
        done = 0
        while time.monotonic() < deadline:
            reader, writer = await subject.connect()
            last = done + per_connection
            while done < last and time.monotonic() < deadline:
                await subject.fetch(reader, writer)
                done += 1
            writer.close()
        return done

    async def run():
        deadline = time.monotonic() + seconds
        return sum(await asyncio.gather(*(client(deadline) for _ in range(CLIENTS))))

    return uvloop.run(run())


def download(subject, megabytes):
    url = f"https://{subject.authority}/{megabytes * 10**6}"
    proxy = ["-x", f"http://127.0.0.1:{subject.port}", "--noproxy", "", "--cacert", subject.ca]
    subprocess.run(["curl", "-qfsS", "--http1.1", "-o", os.devnull, *proxy, url], check=True)
    return megabytes


def measure(subject, work):
    """Units a second, and units for each second of the proxy's CPU time."""
    wall, cpu = time.monotonic(), subject.cpu_seconds()
    done = work(subject)
    return done / (time.monotonic() - wall), done / max(subject.cpu_seconds() - cpu, 0.01)


@contextmanager
def mitmdump(folder, upstream_ca, origin_port):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"confdir": folder, "ssl_verify_upstream_trusted_ca": upstream_ca}
    options |= {"stream_large_bodies": "1m", "listen_host": "127.0.0.1", "listen_port": port}
    settings = [word for name, value in options.items() for word in ("--set", f"{name}={value}")]
    with subprocess.Popen([Path(sys.executable).with_name("mitmdump"), "-q", *settings]) as process:
        try:
            eventually(lambda: is_listening(port))
            ca = folder / "mitmproxy-ca-cert.pem"
            yield Subject("mitmdump", process.pid, port, ca, "localhost", origin_port)
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def report(title, work, subjects, rounds):
    runs = [[measure(subject, work) for subject in subjects] for _ in range(rounds)]
    ours, theirs = ([max(column) for column in zip(*its)] for its in zip(*runs))  # noqa: B905
    for label, mine, other in zip((title, "  per CPU second"), ours, theirs, strict=True):
        print(f"{label:<36}{mine:>9,.0f}{other:>10,.0f}{mine / other:>7.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--megabytes", type=int, default=512)
    args = parser.parse_args()
    rows = {
        "Kept alive, 1 KB, requests/s": lambda it: requests(it, args.seconds, sys.maxsize),
        "New connection each, requests/s": lambda it: requests(it, args.seconds, 1),
        f"{args.megabytes} MB download, MB/s": lambda it: download(it, args.megabytes),
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        authority = OriginAuthority(folder)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = listener.getsockname()[1]
        origin = multiprocessing.get_context("fork").Process(
            target=serve_origin, args=(listener, authority.context("a.test", "localhost"))
        )
        origin.start()
        stack.callback(origin.terminate)
        rules = [f'net allow_http "a.test:{port}"']
        proxy = stack.enter_context(ProxyProcess(folder, authority.path, rules))
        subjects = [
            Subject("Crenel", proxy.pid, proxy.port, proxy.ca, "a.test", port),
            stack.enter_context(mitmdump(folder, authority.path, port)),
        ]
        print(f"{'':<36}{subjects[0].name:>9}{subjects[1].name:>10}")
        for title, work in rows.items():
            report(title, work, subjects, args.rounds)
        print(f"{'Peak memory, MB':<36}{proxy.peak_megabytes():>9.0f}")


if __name__ == "__main__":
    main()
