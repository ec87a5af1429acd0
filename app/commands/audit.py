"""`crenel audit` verifies, lists or exports a run's record; `audit verify` checks a bundle."""

import os
from argparse import ArgumentParser, Namespace
from itertools import islice
from pathlib import Path

from ...engine.audit import entries, rekor_proofs, trust
from ...engine.audit.bundle import export_run, verify_bundle
from ...engine.audit.report import AuditReport
from ...engine.audit.stored_run import open_run
from ...engine.audit.verify import TrustRoots, verify_run
from ...engine.export.target import needing
from ...engine.record import runs
from ...engine.record.schema import DATABASE
from ...engine.util.errors import CrenelError
from ..audit import options
from ..audit.output import print_page, print_report, showing_progress
from ..messages import add_yes_option, may_export_to, say
from ..output import add_output_option, add_run_argument, count

_LIST_OPTIONS = ("type", "host", "text", "since", "until", "zone", "after", "before", "limit")
_NEEDS = dict.fromkeys(_LIST_OPTIONS, "list") | {"hashes_only": "export", "rekor_api": "rekor"}


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser, "the newest; a path names a copy of a run's folder")
    add = parser.add_argument
    add("--export", type=Path, metavar="FILE", help="write a bundle that verifies anywhere")
    add(
        "--hashes-only",
        action="store_const",
        const=True,
        help="leave out output, bodies and the conversation",
    )
    add_yes_option(parser, "replace FILE without asking")
    add("--rekor", metavar="URL", help="enter the seal's hash in this Rekor log, for good")
    add("--rekor-api", type=int, choices=(1, 2), help="the version of that log's API (default: 1)")
    options.add_postgres_option(
        parser, "also compare the run with what was shipped to this database"
    )
    _add_trust_options(parser)
    add("--list", action="store_true", help="list the entries instead of verifying them")
    options.add_filter_options(parser)
    add("--after", type=count, metavar="SEQ", help="start after this entry")
    add("--before", type=count, metavar="SEQ", help="end before this entry; -n counts back from it")
    add("-n", "--limit", type=options.limit, metavar="N", help="list at most N entries")
    add_output_option(parser)


def main(args: Namespace) -> int:
    _check_usage(args)
    folder = _folder(args.run)
    if args.list:
        _list(folder, args)
        return 0
    roots = _trust_roots_from(args)
    copy = None if args.postgres is None else options.postgres_url(args.postgres)
    if args.export and not may_export_to(args.export, yes=args.yes):
        return 2  # 1 would say that the run was tampered with.
    if args.rekor:
        _enter_seal(folder, args, roots)
    report = _export(folder, args, roots) if args.export else _verify(folder, roots)
    if copy and not report.problem:
        _compare_with_copy(copy, folder, report)
    print_report(report, f"Auditing run: run_{report.run_id}", args)
    return report.exit_code


def configure_verify(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="made by `crenel audit --export`")
    _add_trust_options(parser)
    add_output_option(parser)


def verify(args: Namespace) -> int:
    with showing_progress("verifying") as progress:
        report = verify_bundle(args.file, progress, _trust_roots_from(args))
    print_report(report, f"Verifying bundle: {args.file}", args)
    return report.exit_code


def _check_usage(args: Namespace) -> None:
    for option, needed in _NEEDS.items():
        if getattr(args, option) is not None and not getattr(args, needed):
            raise CrenelError(f"--{option.replace('_', '-')} goes with --{needed}")
    if "://" in (args.run or ""):
        raise CrenelError("a URL goes after --postgres or --rekor")
    if args.postgres is not None and (args.list or args.export or args.rekor):
        raise CrenelError(
            "--postgres compares a run with its copy. Run it apart from --list, --export and "
            "--rekor; `crenel audit search --postgres` lists what was shipped"
        )
    if args.list and (args.export or args.rekor or args.key or args.rekor_root):
        raise CrenelError("--list verifies nothing. Run it apart from --export, --rekor and --key")


def _folder(reference: str | None) -> Path:
    if reference is None or (os.sep not in reference and reference != "."):
        return runs.find(reference).folder
    folder = Path(os.path.abspath(reference))
    if folder.is_file():
        raise CrenelError(f"{reference} is a file. Check a bundle with `crenel audit verify FILE`")
    if not (folder.is_dir() and (folder.name.startswith("run_") or (folder / DATABASE).exists())):
        raise CrenelError(f"{reference} is not a run's folder. See `crenel list`")
    return folder


def _verify(folder: Path, roots: TrustRoots) -> AuditReport:
    with showing_progress("verifying") as progress:
        return verify_run(folder, progress, roots)


def _export(folder: Path, args: Namespace, roots: TrustRoots) -> AuditReport:
    with showing_progress("exporting") as progress:
        report = export_run(folder, args.export, bool(args.hashes_only), progress, roots)
    if report.problem:
        say(f"{args.export} was not written, because the record does not verify")
    elif args.hashes_only:
        say(
            f"wrote {args.export}: hashes, hosts, the rules and the command line, with any prompt "
            "in it; no output, bodies or conversation"
        )
    else:
        say(
            f"wrote {args.export}. It holds the run's output, bodies and conversation; "
            "--hashes-only does not"
        )
    return report


def _compare_with_copy(url: str, folder: Path, report: AuditReport) -> None:
    with needing("postgres"):
        from ...engine.export.postgres.compare import compare
        from ...engine.export.postgres.server import connect
    with connect(url) as server:
        compare(server, folder, report)


def _enter_seal(folder: Path, args: Namespace, roots: TrustRoots) -> None:
    report = _verify(folder, roots)
    if report.problem or report.seal is None:
        say(f"nothing was sent to the log, because the run is {report.verdict}")
        return
    api = 2 if args.rekor_api == 2 else 1
    rekor_proofs.enter(folder, report.run_id, report.seal, args.rekor, api, roots.rekor_root)
    say(f"entered the seal's hash in {args.rekor}")


def _list(folder: Path, args: Namespace) -> None:
    if not (listed := runs.load(folder)).problem:
        listed.check_zone(args.zone)
    wanted, after, before = options.filter_from(args), args.after, args.before
    if before is not None and args.limit is not None:
        # A first pass, backwards, finds where the page begins.
        back = entries.scan(folder, wanted, after=after, before=before, backwards=True)
        if earlier := next(islice(back, args.limit, None), None):
            after = earlier[0].seq
            say(f"earlier entries: --before {after + 1}")
    with open_run(folder) as run:
        run_id, width = run.header.id, max(3, len(str(run.last_seq)))
    with showing_progress("listing", prints=True) as progress:
        found = entries.scan(folder, wanted, after=after, before=before, progress=progress)
        rows = ((run_id, entry, text, zone) for entry, text, zone in found)
        last, more = print_page(rows, args.limit, args.output, {"seq": width})
    if more:
        say(f"later entries: --after {last[1] if last else after or 0}")


def _add_trust_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--key",
        action="append",
        metavar="PUBLIC_KEY_FILE",
        help="trust this signer and no other: a file, a key or a fingerprint (repeatable)",
    )
    parser.add_argument(
        "--rekor-root",
        type=Path,
        metavar="FILE",
        help="the Sigstore trusted root for Rekor proofs (default: the public instance's)",
    )


def _trust_roots_from(args: Namespace) -> TrustRoots:
    signers = [trust.identify(key) for key in args.key] if args.key else None
    return TrustRoots(signers, args.rekor_root)
