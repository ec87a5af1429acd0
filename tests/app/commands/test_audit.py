import json
import os
import re
import sys

import orjson
import pytest

from crenel.app.audit import output as report
from crenel.app.cli import dispatch
from support import records
from support.audit import bundle_of, cut_back, replace_in, sql

RULE = "=" * 63


@pytest.fixture
def folder():
    return records.sample_run(name="sample").folder


@pytest.fixture
def audit(capsys):
    """Runs `crenel audit` in this process. Gives the exit code, stdout and stderr."""

    def run(*arguments):
        return dispatch(["audit", *map(str, arguments)]), *capsys.readouterr()

    return run


def objects(output):
    return [orjson.loads(line) for line in output.splitlines()]


def test_the_report_of_an_intact_run(folder, crenel):
    done = crenel("audit", "sample")
    [(count,)] = sql(folder, "SELECT count(*) FROM entries")
    lines = [line for line in done.stdout.splitlines() if not re.search("Files:|signer:", line)]
    assert (done.returncode, done.stderr) == (0, "")
    assert lines == [
        f"Auditing run: {folder.name}",
        RULE,
        "Log Integrity",
        f"  [ok] Hash chain: {count} entries, no gaps, all hashes valid",
        "Local Signatures",
        "  [ok] 2 attestations, all signatures valid",
        "External Attestations (Sigstore/Rekor)",
        "  - No Rekor proofs found",
        RULE,
        "VERDICT: [ok] INTACT - No tampering detected",
    ]


def test_the_report_of_a_tampered_run(folder, audit):
    replace_in(folder / "network.jsonl", b"/admin", b"/admit")
    code, output, _ = audit()
    assert code == 1
    assert "VERDICT: [FAIL] TAMPERED - network.jsonl line 2 was changed (entry " in output
    assert "[ok]" not in output
    [report] = objects(audit("--output", "json")[1])
    assert (report["verdict"], report["problem"]["line"]) == ("tampered", 2)


def test_an_unsealed_run_is_neither_intact_nor_tampered(folder, audit):
    cut_back(folder, 1)
    code, output, _ = audit()
    assert code == 3
    assert "UNSEALED - Verified up to entry 1" in output
    assert not re.search("INTACT|TAMPERED", output)


def test_a_run_without_its_metadata_is_still_judged(folder, audit):
    (folder / "metadata.json").unlink()
    assert [audit()[0], audit(folder.name[:12])[0]] == [1, 1]


def test_a_reviewer_with_no_state_learns_how_to_trust(folder, crenel, workspace, tmp_path):
    def reviewer(*arguments):
        return crenel("audit", *arguments, env=os.environ | {"CRENEL_HOME": str(tmp_path / "new")})

    assert "output, bodies and conversation" in crenel("audit", "--export", "proof.json").stderr
    key = crenel("audit", "key")
    (workspace / "signer.pub").write_text(key.stdout)
    unknown, fingerprint = reviewer("verify", "proof.json"), key.stderr.split()[-1]
    assert unknown.returncode == 4
    assert f"crenel audit trust {fingerprint}\n" in unknown.stdout
    pinned = reviewer("verify", "proof.json", "--key", "signer.pub")
    assert pinned.returncode == 0
    assert pinned.stdout.startswith(f"Verifying bundle: proof.json\n{RULE}\n")
    assert not (tmp_path / "new").exists()
    assert reviewer("trust", fingerprint).returncode == 0
    assert reviewer("verify", "proof.json").returncode == 0
    assert reviewer("trust", "--remove", "signer.pub").returncode == 0
    assert reviewer("verify", "proof.json").returncode == 4


def test_a_named_key_shuts_out_the_users_own(folder, audit):
    assert audit("--key", "ed25519:" + "0" * 64)[0] == 4


def test_trust_lists_the_signers_and_keeps_the_users_own(audit):
    [own], other = objects(audit("key", "--output", "json")[1]), "sha256:" + "a" * 64
    audit("trust", other)
    listed = objects(audit("trust", "--output", "json")[1])
    assert {row["fingerprint"] for row in listed} == {own["fingerprint"], other}
    code, _, error = audit("trust", "--remove", own["key"])
    assert code == 2
    assert "still trusted (your own)" in error


def test_the_list_and_its_type_filter(folder, audit):
    header, *rows = audit("--list", "--type=network")[1].splitlines()
    assert header == "SEQ  TIME                  TYPE        SUMMARY"
    assert re.fullmatch(r"\d    [-\d]{10}T[:\d]{8}Z  Network     GET a.test/user 200", rows[0])
    assert len(rows) == 4
    assert len(audit("--list", "--type", "Network,approval")[1].splitlines()) == 7


@pytest.mark.parametrize("start", [("--after", "0"), ("--before", "9" * 30)])
def test_following_the_hints_lists_every_entry_once(start, folder, audit):
    seen, cursor = [], start
    while cursor:
        _, output, hints = audit("--list", "-n", 4, "--output", "json", *cursor)
        seen += objects(output)
        cursor = next(iter(re.findall(f"({start[0]}) (\\d+)", hints)), None)
    assert sorted(seen, key=lambda row: row["seq"]) == objects(audit("--list", "--output=json")[1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--since", "2020-01-03", "--until", "2020-01-04"], [3, 4]),
        (["--since", "2020-01-02T12:00:00.123", "--until", "2020-01-03T13:00+01:00"], [2]),
        (["--since", "2020-01-02T12:00:00.124Z", "--until", "1h", "-n", "1"], [3]),
        (["--since", "1h30m"], []),
    ],
)
def test_a_time_range(options, expected, folder, audit):
    sql(folder, "UPDATE entries SET time = printf('2020-01-%02dT12:00:00.123Z', seq)")
    rows = objects(audit("--list", "--output", "json", *options)[1])
    assert [row["seq"] for row in rows] == expected


def test_search_pages_through_all_runs_newest_first(audit):
    ids = [records.sample_run(age=age).run_id for age in (0, 60, 120)]
    seen, cursor = [], ()
    while cursor is not None:
        _, output, hint = audit("search", "--host", "A.TEST.", "-n", 3, "--output=json", *cursor)
        seen += [(row["run"], row["summary"]) for row in objects(output)]
        cursor = hint.split()[-2:] or None
    assert seen == [(id, f"GET a.test/{end}") for id in ids for end in ("admin 401", "user 200")]


def test_search_shows_the_line_that_matched_and_outlives_a_damaged_run(folder, audit):
    broken = records.sample_run()
    (broken.folder / "logs.db").write_bytes(b"not a database")
    code, output, error = audit("search", "DATABASE")
    assert code == 2
    assert output.splitlines()[1].endswith("Console     Connected to database")
    assert f"run {broken.run_id[:8]} was not searched" in error


def test_text_from_a_sandbox_or_a_forger_is_inert(audit):
    recorder = records.start_run()
    recorder.console("stdout", b"first\n\x1b]52;c;aGk=\x07 needle \x07\x9b\x1b[2J\n")
    recorder.close(0, "command")
    sql(recorder.folder, "UPDATE entries SET summary = ?1, type = ?1 WHERE seq = 1", "\x1b[2J\n\a")
    sql(recorder.folder, "UPDATE run SET id = ?", "\x1b[2J\nVERDICT: [ok]")
    for arguments in ([], ["--list"], ["search", "needle"]):
        lines = audit(*arguments)[1].split("\n")
        assert len(lines) > 2
        assert all(line.isprintable() and not line.startswith("VERDICT: [ok]") for line in lines)


@pytest.mark.parametrize("value", ["\udc80", 10**30, float("nan"), {"a": None}], ids=ascii)
def test_an_odd_value_anywhere_in_a_bundle_gets_a_message(value, folder, audit, tmp_path):
    path = tmp_path / "bundle.json"
    bundle = bundle_of(folder, path)
    for holder in (bundle["crenel_audit"], bundle["attestations"][0], bundle["entries"][0]):
        for name, honest in holder.items():
            holder[name] = value
            path.write_text(json.dumps(bundle))
            holder[name] = honest
            code, output, error = audit("verify", path, "--output=json")
            assert "Upgrade" in error or (code, objects(output)[0]["verdict"]) == (1, "tampered")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nosuch"], "no run matches"),
        (["/"], "not a run's folder"),
        ([__file__], "audit verify FILE"),
        (["--hashes-only"], "goes with --export"),
        (["--type", "network"], "goes with --list"),
        (["--list", "--export", "x"], "verifies nothing"),
        (["--list", "--type", "nets"], "not one of run, console"),
        (["--list", "--since", "yesterday"], "not a time"),
        (["--list", "--until", "9999-12-31"], "not a time"),
        (["--list", "-n", "-1"], "whole number"),
        (["--key", "absent.pub"], "not a public key"),
        (["verify", "absent.json"], "does not exist"),
        (["search", "--after", "12"], "RUN and SEQ"),
        (["search", "--after", f"{'0' * 32}:1"], "is gone"),
        (["trust", "--remove"], "needs a KEY"),
    ],
)
def test_bad_usage_exits_2_with_the_reason(arguments, message, folder, audit):
    code, output, error = audit(*arguments)
    assert (code, output) == (2, "")
    assert message in error


@pytest.mark.parametrize("terminal", [False, True])
def test_long_work_shows_progress_on_stderr(terminal, audit, monkeypatch, tmp_path):
    recorder = records.start_run()
    recorder.console("stdout", (b"x " * 500 + b"\n") * 5000)
    recorder.close(0, "command")
    monkeypatch.setattr(report, "REDRAW_SECONDS", 0)
    monkeypatch.setattr(report, "LOG_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    bundle = tmp_path / "bundle.json"
    for arguments in ([], ["--list"], ["--export", bundle], ["verify", bundle]):
        code, output, error = audit(*arguments, "--output", "json")
        assert (code, bool(objects(output))) == (0, True)
        assert re.search(r"crenel: \w+ing \d+%", error)
        assert ("\r\x1b[K" in error) == terminal
