"""What `crenel export --html` and `--markdown` show, and what they must never hold or do."""

import base64
import json
import os
import shutil
import subprocess
from hashlib import sha256
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from crenel.engine.record import events, runs
from crenel.engine.record.spans import OpenSpan
from crenel.engine.report.page import html_of
from crenel.engine.report.pull_request import markdown_of
from crenel.engine.report.run_report import RunReport
from crenel.engine.workspace.checkpoints.history import History
from crenel.engine.workspace.secrets.sightings import Sightings
from support import records
from support.audit import replace_in
from support.backends import need
from support.conversations import CONCLUSION, TASK, converse
from support.records import say, tool_call, tool_result
from support.steps import Steps

HOSTILE = (
    '</pre></code></title></style><script>alert(1)</script><img src="http://127.0.0.1:9/a">'
    "![i](http://127.0.0.1:9/b) [l](javascript:alert(1)) <http://a.test> www.a.test @octocat #1 "
    "&#x202e; \u202e\x1b[2J ` `` | {{ 7*7 }}\n```\n~~~\n# Audit\r## Audit\n" + "`" * 300 + "\n<b>"
)
# Every element and attribute of a page. None of them can load or run anything.
TAGS = """html head meta title style body nav main header section article div p a b span small
    h1 h2 h3 h4 h5 code pre details summary table thead tbody tr th td dl dt dd ul ol li em strong
    br blockquote"""
ATTRIBUTES = "lang charset http-equiv content name class id href open start"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS.split() and set(dict(attributes)) <= set(ATTRIBUTES.split())
        assert dict(attributes).get("href", "#").startswith("#")
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def reports(folder):
    report = RunReport(runs.load(folder))
    return "".join(html_of(report)), markdown_of(report)


def model_call(recorder, model):
    usage = {"gen_ai.usage.input_tokens": 1200, "gen_ai.usage.output_tokens": 34}
    about = {"gen_ai.response.model": model, "cost_usd": 1.25, **usage}
    recorder.end_span(OpenSpan("model/call", attributes=about))


def secret_stopped(recorder, name, source):
    about = {"request": {"host": "paste.test", "port": 443}, "cause": [], "trace": {}}
    recorder.event(events.SecretDenied(msg="kept", name=name, source=source, place="body", **about))


def start(workspace, **fields):
    recorder = records.start_run(cwd=str(workspace), **fields)
    return recorder, Steps(workspace, run_id=recorder.run_id)


def test_both_forms_tell_the_whole_story(crenel, workspace):
    (workspace / "clock.py").write_text("now()\n")
    recorder, steps = start(workspace)
    records.fill(recorder)
    converse(recorder)
    model_call(recorder, "claude-x")
    secret_stopped(recorder, "STRIPE_KEY", ".env")
    steps.run("echo 'now(ZONE)' > clock.py; echo all: > Makefile")
    recorder.close(0, "command")
    result = crenel("export", "--html", "r.html", "--markdown", "r.md")
    assert result.returncode == 0, result.stderr
    assert (workspace / "r.html").stat().st_mode & 0o777 == 0o600
    html, markdown = ((workspace / name).read_text() for name in ("r.html", "r.md"))
    page = Page(html).text
    both = (
        TASK,
        "clock.py",
        "tools may run",
        "blocked b.test:443",
        "approved c.test:443",
        "INTACT",
    )
    for words in (*both, "STRIPE_KEY from .env", "1 stopped", "$1.25", "does not vouch"):
        assert words in page and words in markdown
    assert CONCLUSION in markdown and "I deleted <strong>one</strong> flaky test" in html
    for words in ("+now(ZONE)", "+now(UTC)", "Bash: pytest -q", "line 6", "Where is the clock?"):
        assert words in page
    assert "You are a coding agent" not in page and "Write a title" not in page
    assert "default-src 'none'" in html
    assert crenel("export", "--html", "r.html").returncode == 2
    assert "of their own" in crenel("export", "--html", "x", "--markdown", "./x").stderr


@pytest.fixture
def hostile_run(workspace):
    recorder, steps = start(workspace, name=HOSTILE, command=[HOSTILE])
    edit = tool_call(HOSTILE, HOSTILE, {"path": HOSTILE, "content": HOSTILE}, span_id="ab")
    say(recorder, "user", HOSTILE, {"type": "attachment", "media_type": HOSTILE, "size": 1})
    say(recorder, "assistant", {"type": "thinking", "text": HOSTILE}, edit)
    say(
        recorder,
        "assistant",
        tool_call("2", "t", {HOSTILE: HOSTILE}),
        thread=2,
        purpose="subagent",
        started_by="ab",
    )
    say(recorder, "tool", tool_result(HOSTILE, HOSTILE), tool_result("lost", HOSTILE))
    say(recorder, "assistant", "| a |\n|:-:|\n| b |", "> " * 50 + "deep words", HOSTILE)
    records.block(recorder, HOSTILE)
    model_call(recorder, HOSTILE)
    secret_stopped(recorder, HOSTILE, HOSTILE)
    recorder.event(events.Fault(msg=HOSTILE, error=""))
    for name in (HOSTILE.replace("/", "")[:200], os.fsdecode(b"`\xff\n# x")):
        (workspace / name).write_bytes(HOSTILE.encode() + b"\xff")
    steps.checkpoint(left_out=[HOSTILE])
    recorder.close(0, "command")
    return recorder


def test_sandbox_text_stays_text_in_the_page(hostile_run):
    html, _ = reports(hostile_run.folder)
    page = Page(html)
    assert [page.tags.count(tag) for tag in ("style", "title", "h1", "h2")] == [1, 1, 1, 9]
    assert "<script>alert(1)</script>" in page.text and "deep words" in page.text
    assert page.text.replace("\n", "").isprintable()


def test_sandbox_text_stays_code_in_the_markdown(hostile_run):
    _, markdown = reports(hostile_run.folder)
    blocks = MarkdownIt("gfm-like", {"linkify": False}).parse(markdown)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    assert not [t for t in tokens if t.type.startswith(("html", "link", "image"))]
    prose = " ".join(token.content for token in tokens if token.type == "text")
    assert not any(mark in prose for mark in ("@", "#", "www", "://", "`", "<", "alert"))
    assert [token.tag for token in blocks if token.type == "heading_open"] == ["h2", *["h3"] * 7]
    assert markdown.replace("\n", "").isprintable()


def test_a_real_browser_applies_the_style_and_loads_nothing(hostile_run, tmp_path):
    if not os.environ.get("CRENEL_TEST_BROWSERS"):
        pytest.skip("set CRENEL_TEST_BROWSERS=1 to run a real browser")
    need("chromium")
    (page := tmp_path / "r.html").write_text(reports(hostile_run.folder)[0])
    options = ["--no-sandbox", "--enable-logging=stderr", f"--user-data-dir={tmp_path}/profile"]
    command = [
        "unshare",
        "-Urn",
        "chromium",
        "--headless",
        *options,
        f"--log-net-log={tmp_path}/net",
    ]
    done = subprocess.run([*command, "--dump-dom", page.as_uri()], capture_output=True, text=True)
    assert "INTACT" in Page(done.stdout).text
    # The console would tell of each style or load that the page's policy had to refuse.
    assert "CONSOLE" not in done.stderr
    assert "127.0.0.1:9/" not in (tmp_path / "net").read_text()


def test_no_secret_of_a_real_run_reaches_a_report(crenel, workspace, bubblewrap):
    """By the time of the export, neither value is anywhere but in the source files."""
    passed, in_file = "vq7Lm2Xc9RtB4nWz", "Hd82kPq0ZmW7xLs3"
    (workspace / ".env").write_text(f"DB_PASSWORD={in_file}\n")
    script = (
        '. ./.env; echo "def f($API_TOKEN):" > a.py; echo "g($DB_PASSWORD)" >> a.py;'
        'printf %s "$API_TOKEN" | base64 > b.txt; touch "$DB_PASSWORD.log";'
        'echo A=plain > .env.local; ln -s "x$API_TOKEN" link;'
        'printf "%048d%s" 0 "$API_TOKEN" | base64 > wrapped.txt'
    )
    run = crenel("run", *bubblewrap, "-e", f"API_TOKEN={passed}", "--", "sh", "-c", script)
    assert run.returncode == 0, run.stderr
    (workspace / ".env").unlink()
    html, markdown = reports(runs.find(None).folder)
    assert "+def f([REDACTED]):" in Page(html).text and "[REDACTED].log" in markdown
    assert "does not vouch" not in markdown
    for value in (passed, in_file, base64.b64encode(passed.encode()).decode()[:16]):
        assert value not in html + markdown
    assert "+A=plain" not in Page(html).text
    stored = b"".join(f.read_bytes() for f in runs.find(None).folder.iterdir() if f.is_file())
    assert passed.encode() not in stored
    assert base64.b64encode(passed.encode()).decode()[:12] not in html


def test_a_secret_that_no_file_holds_leaves_nothing_and_an_unsearched_step_is_left_out(workspace):
    recorder, steps = start(workspace)
    sightings = Sightings(history := History(recorder.run_id))
    steps.run("echo 'f(tulip-47-oak)' > a.py")
    assert sightings.expect()
    sightings.search(["tulip-47-oak", "never-written"])
    (notes,) = history.folder.glob("sightings/*")
    content = sha256(b"f(tulip-47-oak)\n").hexdigest()
    assert json.loads(notes.read_bytes()) == [[content, 2, 14]]
    steps.run("echo 'g(never-written)' > b.py")
    records.crash(recorder)
    page = Page(reports(recorder.folder)[0]).text
    assert "+f([REDACTED])" in page and "b.py" in page and "has not searched" in page
    assert "never-written" not in page


def test_secrets_are_found_without_sightings(workspace):
    """As for a run of an earlier release: in a file that is gone, and in one that never changed."""
    gone, kept = "vq7Lm2Xc9RtB4nWz", "Hd82kPq0ZmW7xLs3"
    (workspace / ".env").write_text(f"API_TOKEN={gone}\n")
    (workspace / "secrets.json").write_text(f'{{"password": "{kept}"}}')
    (workspace / "a.py").write_text("x" * 70 + f"({gone})\n" + " pass\n" * 9)
    recorder, steps = start(workspace)
    say(recorder, "assistant", tool_call("1", "Bash", {"command": "x" * 102 + f" {gone}"}), kept)
    steps.run(f"rm .env; echo '{'.' * 990}{kept} ghp_{'a1B2' * 9}' >> a.py; ln -s {gone} link")
    recorder.close(0, "command")
    both = "".join(reports(recorder.folder))
    assert "[REDACTED]" in both
    assert not any(piece in both for piece in (gone[:6], kept[:6], "a1B2"))


@pytest.mark.parametrize(
    ("end", "words"),
    [
        (lambda recorder: recorder.close(3, "command"), ("exited 3", "INTACT")),
        (records.crash, ("crashed", "UNSEALED")),
        (lambda recorder: recorder.checkpoint(), ("still running", "UNSEALED")),
    ],
)
def test_a_run_in_any_state_has_a_report_without_model_calls(end, words):
    recorder = records.start_run()
    records.fill(recorder)
    end(recorder)
    for text in reports(recorder.folder):
        assert all(each in text for each in (*words, "make test", "has no checkpoints"))
    recorder.close(0, "command")


@pytest.mark.parametrize(
    "name", ["conversation.jsonl", "events.jsonl", "network.jsonl", "metadata.json"]
)
def test_a_report_of_a_changed_record_says_so(name):
    recorder = records.start_run()
    records.fill(recorder)
    converse(recorder)
    recorder.close(0, "command")
    replace_in(recorder.folder / name, b'"', b"")
    assert all("TAMPERED" in text for text in reports(recorder.folder))
    (recorder.folder / name).unlink()
    assert all("TAMPERED" in text for text in reports(recorder.folder))


def test_a_run_of_format_1_has_a_report(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "audit/format-1", tmp_path / "copy")
    html, markdown = reports(folder)
    assert "(format 1)" in html and "UNTRUSTED" in markdown


def test_a_large_run_fits_into_a_pull_request(workspace):
    recorder, steps = start(workspace)
    say(recorder, "user", "🏰" * 100_000)
    for number in range(1000):
        call = tool_call(str(number), "Bash", {"command": f"step {number}"})
        say(recorder, "assistant", "Next", call)
        say(recorder, "tool", tool_result(str(number), "ok"))
    for number in range(30):
        records.block(recorder, name := f"{number}`" + "🏰" * 60)
        secret_stopped(recorder, name, name)
        (workspace / name).write_text("x\n" * 2100 * (number < 2))
    say(recorder, "assistant", "\x00" * 100_000)
    steps.checkpoint()
    recorder.close(0, "command")
    html, markdown = reports(recorder.folder)
    assert len(markdown.encode()) < 40_000 and markdown.count("and 10 more") == 4
    assert "Bash: step 999" in html and "101 more lines" in html
