"""How much ordinary text redaction changes, and how many ways to write a secret it catches."""

import json
import os
import random
import string
import sysconfig
import time
import zlib
from pathlib import Path

from crenel.engine.record.redaction.redactor import Redactor

from . import report

FORMS = Path(__file__).with_name("redaction_forms.tsv")
SOURCES = {".py", ".js", ".mjs", ".cjs", ".ts", ".go", ".rs", ".rb", ".c", ".h", ".sh", ".php"}
SETTINGS_AND_DOCS = {".json", ".yaml", ".yml", ".toml", ".md", ".rst"}
LOCKS = (".lock", "-lock.json", "-lock.yaml", "go.sum")
LARGEST = 1 << 20
VALUES = 20


def redaction(_scene):
    """the lines of real files that redaction changes, and the forms of secrets that it catches"""
    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")]
    folders += filter(None, os.environ.get("CRENEL_BENCH_CORPUS", "").split(os.pathsep))
    listing = Path(os.environ.get("CRENEL_BENCH_CHANGED", os.devnull))
    rows, seconds = {}, time.process_time()
    with listing.open("wb") as changes:
        for kind, path, data in files(folders, half=1):
            changed = changed_lines(data)
            changes.writelines(b"%b\t%b\n" % (bytes(path), line[:400]) for line in changed)
            row = rows.setdefault(kind, {"lines": 0, "changed": 0})
            row["lines"] += data.count(b"\n")
            row["changed"] += len(changed)
    report.table(rows)
    for kind, row in rows.items():
        share = 10_000 * row["changed"] / row["lines"]
        report.target(f"changed, {kind}", share, "in 10,000", at_most=1)
    report.figures("s of CPU", {"reading and searching": time.process_time() - seconds})
    _forms()


def files(folders, half):
    """Yields the distinct files of one half. The name decides, so versions stay together."""
    seen = set()
    for path in (path for folder in folders for path in sorted(Path(folder).rglob("*"))):
        kind = _kind(path)
        if kind and zlib.crc32(os.fsencode(path.name)) % 2 == half and path.is_file():
            data = path.read_bytes() if path.stat().st_size <= LARGEST else b""
            if data and (checksum := zlib.crc32(data)) not in seen:
                seen.add(checksum)
                yield kind, path, data


def changed_lines(data):
    """Returns the lines that redaction changes, as they were."""
    starts = {data.rfind(b"\n", 0, start) + 1 for start, _ in Redactor().find(data)}
    return [data[start : start + LARGEST].partition(b"\n")[0] for start in sorted(starts)]


def _kind(path):
    if path.name.endswith(LOCKS):
        return "lock files"
    if path.suffix == ".log":
        return "test output"
    if path.suffix in SETTINGS_AND_DOCS:
        return "settings and docs"
    return "source" if path.suffix in SOURCES else None


def _forms():
    """A form counts as caught if each of several random values is hidden, also inside JSON."""
    lines = [line for line in FORMS.read_text().splitlines() if not line.startswith("#")]
    forms = [line.split("\t")[1].replace("\\n", "\n") for line in lines]
    choose, redactor = random.Random(0).choices, Redactor()
    values = ["".join(choose(string.ascii_letters + string.digits, k=24)) for _ in range(VALUES)]
    missed = [
        form
        for form in forms
        if any(
            value in redactor.text(written(form.replace("@@", value, 1)))
            for value in values
            for written in (str, json.dumps)
        )
    ]
    report.figures("forms", {"tried": len(forms), "caught": len(forms) - len(missed)})
    for form in missed:
        print(f"  missed: {form!r}")
