"""Times shipping, comparing and searching, against a PostgreSQL server that it starts."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import records
from support.collector import Collector
from support.fixtures import CRENEL
from support.postgres import Database, Postgres


def measure(label: str, *arguments: str) -> None:
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen([*CRENEL, *arguments], **quiet).pid, 0)
    assert status == 0, label
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"  {label:<28}{wall:6.2f} s{cpu:7.2f} s of CPU", flush=True)


def write_run(requests: int) -> str:
    recorder = records.start_run()
    for number in range(requests):
        recorder.exchange(records.exchange(f"h{number % 100}.test", f"/item/{number}"))
        recorder.console("stdout", b"a line of output, of the usual length for a build\n" * 10)
    recorder.close(0, "command")
    return recorder.run_id


def compare(folder: Path, url: str, collector: Collector) -> None:
    for requests in (10_000, 100_000):
        print(f"{requests:,} requests and {10 * requests:,} lines")
        run, search = write_run(requests), ("audit", "search", "--postgres", url)
        measure("export --postgres", "export", "--postgres", url)
        measure("the same again", "export", "--postgres", url)
        measure("audit --postgres", "audit", "--postgres", url)
        measure("search, first page", *search)
        measure("search, last page", *search, "--after", f"{run}:150")
        measure("search --host", *search, "--host", "h7.test")
        measure("export --otlp", "export", "--otlp", collector.url)
        measure("export --har", "export", "--har", str(folder / "run.har"))


def main() -> None:
    server = Postgres(next(Path("/usr/lib/postgresql").glob("*/bin")))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CRENEL_HOME"] = folder
        collector = Collector(Path(folder))
        try:
            server.start()
            compare(Path(folder), Database(server, "postgres").url, collector)
        finally:
            collector.stop()
            server.remove()


if __name__ == "__main__":
    main()
