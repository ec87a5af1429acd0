"""The commands that read records: beside their peers, and as the records grow."""

from pathlib import Path

from support.collector import Collector
from support.fixtures import CRENEL
from support.postgres import Database, Postgres

from . import peers, report
from .records import TURNS, write_conversation, write_run
from .timing import output, race, timed

ROUNDS = 3
LONG_LOG = 2_000_000
# Console lines and requests: a small run, a busy day's, and ten times that.
SIZES = {"small": (0, 0), "10k requests": (100_000, 10_000), "100k requests": (1_000_000, 100_000)}

_FILTERS = {
    "--stream stderr": 'select(.stream == "stderr")',
    "--grep slow": 'select(.line | contains("slow"))',
}
_ON_A_RUN = (
    *("logs", "logs -n 50", "logs --grep absent", "logs --since 1h", "logs show"),
    *("trace", "trace --network", "trace --decisions", "policy suggest"),
    *("audit", "audit --list", "audit --list -n 50", "audit -y --export bundle"),
    "export -y --har run.har",
)
_ON_ALL_RUNS = ("list", "list --all", "status", "audit search --host b.test", "logs", "run true")


def logs(scene):
    """filters on a log of 2 million lines and 300 MB"""
    short, long = write_run(LONG_LOG // 1000), write_run(LONG_LOG)
    for option, program in _FILTERS.items():
        theirs = peers.command("jq", "-c", program, long.folder / "logs.jsonl")
        commands = {option: _crenel(f"logs {long.run_id} {option}")} | theirs
        counts = {output(each).count("\n") for each in commands.values()}
        if len(counts) > 1 or min(counts) < TURNS:
            raise SystemExit(f"{option} and jq should select the same lines, but count {counts}")
        taken = race(commands, ROUNDS)["ms"]
        report.figures("ms", taken)
        report.ratio(taken, option, of="jq", at_least=10)
    tails = {"-n 50": long, "-n 50 of 2,000 lines": short}
    taken = race({name: _crenel(f"logs {run.run_id} -n 50") for name, run in tails.items()}, 11)
    report.figures("ms", taken["ms"])
    report.ratio(taken["ms"], "-n 50 of 2,000 lines", of="-n 50", at_most=1.1)


def audit(scene):
    """`audit` of a 300 MB run"""
    run = write_run(LONG_LOG)
    theirs = ["sha256sum", *run.folder.iterdir()]
    taken = race({"crenel": _crenel(f"audit {run.run_id}"), "sha256sum": theirs}, ROUNDS)["ms"]
    report.figures("ms", taken)
    report.ratio(taken, "sha256sum", at_most=2)


def by_size(scene):
    """ms for each command as a run grows, with ten console lines to a request"""
    columns = {}
    for heading, size in SIZES.items():
        run_id = write_run(*size).run_id
        commands = {words: _crenel(f"{words} {run_id}") for words in _ON_A_RUN}
        taken = race(commands | {"audit verify": _crenel("audit verify bundle")}, ROUNDS)
        columns[heading] = taken["ms"]
    report.columns(columns | {"peak MB there": taken["MB"]})


def transcript(scene):
    """ms for each command that reads a conversation, with 5 KB said in each turn"""
    words = (
        "transcript",
        "audit search absent --run",
        "export -y --html r.html",
        "export -y --markdown r.md",
    )
    columns = {}
    for turns in (10, 1000, 10_000):
        run_id = write_conversation(turns).run_id
        taken = race({each: _crenel(f"{each} {run_id}") for each in words}, ROUNDS)
        columns[f"{turns:,} turns"] = taken["ms"]
    report.columns(columns | {"peak MB there": taken["MB"]})


def by_number(scene):
    """ms for each command as small runs pile up"""
    scene.configure("logs: {keep_runs: 1000000}\n")
    columns, written = {}, 0
    for count in (20, 200, 2000):
        for _ in range(count - written):
            write_run(0)
        commands, written = {words: _crenel(words) for words in _ON_ALL_RUNS}, count
        columns[f"{count:,} runs"] = race(commands, ROUNDS)["ms"]
    report.columns(columns)


def export(scene):
    """ms to ship a run, once each, to servers that share the machine"""
    if not (programs := next(Path("/usr/lib/postgresql").glob("*/bin"), None)):
        return report.missing("PostgreSQL", "apt-get install postgresql")
    scene.stack.callback((server := Postgres(programs)).remove)
    scene.stack.callback((collector := Collector(scene.folder)).stop)
    server.start()
    postgres = f"--postgres {Database(server, 'postgres').url}"
    steps = {
        "export --postgres": f"export {postgres}",
        "the same again": f"export {postgres}",
        "audit --postgres": f"audit {postgres}",
        "audit search --postgres": f"audit search {postgres} --host h7.test",
        "export --otlp": f"export --otlp {collector.url}",
    }
    columns = {}
    for heading, size in SIZES.items():
        write_run(*size)
        columns[heading] = {step: timed(_crenel(words))["ms"] for step, words in steps.items()}
    return report.columns(columns)


def _crenel(words):
    return [*CRENEL, *words.split()]
