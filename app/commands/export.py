"""`crenel export`: ship runs to OpenTelemetry or PostgreSQL, or write one's report or HAR file."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from ...engine.config.user import user_config
from ...engine.export.outbox import Outbox
from ...engine.export.shipper import ship
from ...engine.export.target import ExportTarget, ServiceUnavailable, configured, needing, target
from ...engine.record import runs
from ...engine.record.runs import Run
from ...engine.util import urls
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted
from ..audit.options import add_postgres_option, postgres_url
from ..messages import add_yes_option, agreed, may_export_to, say
from ..output import add_run_argument

# A century: for ever, and well within what the server's dates can hold.
_DAYS_LIMIT = 36500
_LEFT_OUT = {"raw": "raw connection", "malformed": "malformed request", "damaged": "damaged line"}


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    add = parser.add_argument
    add("--html", type=Path, metavar="FILE", help="write a report for a reviewer, as one page")
    add("--markdown", type=Path, metavar="FILE", help="write a short report for a pull request")
    add("--har", type=Path, metavar="FILE", help="write the run's HTTP requests as HAR 1.2")
    add(
        "--otlp",
        nargs="?",
        const="",
        metavar="URL",
        help="send spans and events to this collector (default: the configured one, or else "
        "that of the OTEL_EXPORTER_OTLP_* variables)",
    )
    add_postgres_option(parser, "add the audit entries to this database's audit_log")
    add("--all", action="store_true", help="ship every run")
    add("--waiting", action="store_true", help="ship the backlog that `crenel status` shows")
    add("--again", action="store_true", help="send a collector also what it has been sent before")
    add(
        "--keep-days",
        type=_days,
        metavar="N",
        help="ship nothing, and set how long the database keeps everyone's runs (at first 30)",
    )
    add_yes_option(parser, "replace FILE, or shorten --keep-days, without asking")


def main(args: Namespace) -> int:
    _check_usage(args)
    if args.keep_days:
        return _set_retention(postgres_url(args.postgres), args.keep_days, args.yes)
    targets, code = _targets(args), 0
    chosen = None if args.waiting else runs.all_runs()[::-1] if args.all else [runs.find(args.run)]
    if not all(may_export_to(file, yes=args.yes) for file in _files(args)):
        return 1
    if chosen and args.har:
        _write_har(chosen[0], args.har)
    if chosen and (args.html or args.markdown):
        _write_reports(chosen[0], args.html, args.markdown)
    for service in targets:
        try:
            code = max(code, _ship_all(service, chosen, args.again))
        except ServiceUnavailable as error:
            say(f"{error}\nWhat has arrived stays, and the same command goes on from there")
            code = 2
    return code


def _files(args: Namespace) -> list[Path]:
    return [file for file in (args.html, args.markdown, args.har) if file]


def _check_usage(args: Namespace) -> None:
    if "://" in (args.run or ""):
        raise CrenelError("a URL goes after --otlp or --postgres")
    if sum((args.run is not None, args.all, args.waiting)) > 1:
        raise CrenelError("give one of RUN, --all and --waiting")
    if (files := _files(args)) and (args.all or args.waiting):
        kind = "a HAR file" if args.har else "a report"
        raise CrenelError(f"{kind} holds one run. Name it, in place of --all or --waiting")
    if len({file.resolve() for file in files}) < len(files):
        raise CrenelError("--html, --markdown and --har each need a file of their own")
    others = (args.run, files, args.all, args.waiting, args.again, args.otlp is not None)
    if args.keep_days and (args.postgres is None or any(others)):
        raise CrenelError("--keep-days goes with --postgres alone")


def _targets(args: Namespace) -> list[ExportTarget]:
    """Returns the services that the options name, or else those that are configured."""
    if _files(args) and args.otlp is None and args.postgres is None:
        return []
    config, targets = user_config(), list[ExportTarget]()
    if args.otlp is not None:
        url = urls.otlp_url(args.otlp or config.otlp or urls.FROM_ENVIRONMENT)
        targets.append(target("otlp", url, config))
    if args.postgres is not None:
        targets.append(target("postgres", postgres_url(args.postgres), config))
    if not (targets or (targets := list(configured(config).values()))):
        raise CrenelError(
            "give --html FILE, --markdown FILE, --har FILE, --otlp URL or --postgres URL, "
            "or set `export` in your config.yaml"
        )
    return targets


def _ship_all(service: ExportTarget, chosen: list[Run] | None, again: bool) -> int:
    """Ships `chosen`, or the backlog if None, past any run that fails. Returns the exit code."""
    outbox, code = Outbox(service.kind), 0
    usual = configured(user_config()).get(service.kind)
    # The login and the query count too: either can choose another database or schema.
    is_usual = usual is not None and usual.url == service.url
    if not (chosen := outbox.runs() if chosen is None else chosen):
        say(f"there is no run to ship to {service.shown}")
        return 0
    with service.open() as sink:
        for run in chosen:
            try:
                sent, finished = ship(sink, service, run, again=again)
            except ServiceUnavailable:
                raise
            except CrenelError as error:
                say(str(error))
                code = 2
                continue
            more = "" if finished else "; it is still running"
            say(f"run {run.short_id}: sent {sent} to {service.shown}{more}")
            if finished and is_usual:
                outbox.remove(run.id)
        sink.tidy()
    if is_usual and not code:
        outbox.set_problem(None)
    return code


def _write_har(run: Run, file: Path) -> None:
    from ...engine.export.har import write_har

    counts = write_har(run, file)
    say(f"wrote {file}: {counted(counts['requests'], 'request')}, with headers and bodies")
    for kind, name in _LEFT_OUT.items():
        if counts[kind]:
            say(f"left out {counted(counts[kind], name)}")


def _write_reports(run: Run, html: Path | None, markdown: Path | None) -> None:
    from ...engine.audit.output_file import open_output
    from ...engine.report.page import html_of
    from ...engine.report.pull_request import markdown_of
    from ...engine.report.run_report import RunReport

    report = RunReport(run, diffs=bool(html))
    if html:
        with open_output(html) as file:
            file.writelines(piece.encode() for piece in html_of(report))
        say(f"wrote {html}. It holds the conversation and the diff, redacted")
    if markdown:
        with open_output(markdown) as file:
            file.write(markdown_of(report).encode())
        say(f"wrote {markdown}. It holds the task and the conclusion, redacted")
    if report.audit.verdict != "intact":
        say(f"the audit's verdict is {report.audit.verdict.upper()}: {report.audit.conclusion}")


def _set_retention(url: str, days: int, yes: bool) -> int:
    with needing("postgres"):
        from ...engine.export.postgres import schema
        from ...engine.export.postgres.server import connect
    with connect(url) as server:
        schema.prepare(server)
        before = schema.days_kept(server)
        loss = f"this removes everyone's runs from {server.shown} after {counted(days, 'day')}"
        if before and days < before and not agreed(f"{loss}, not {before}", yes=yes):
            return 1
        schema.keep_for(server, days)
        removed = counted(schema.prune(server), "row")
    say(f"{server.shown} keeps a run for {counted(days, 'day')}; removed {removed}")
    return 0


def _days(text: str) -> int:
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= _DAYS_LIMIT):
        raise ArgumentTypeError(f"{text[:80]!r} is not a number of days from 1 to {_DAYS_LIMIT}")
    return int(text)
