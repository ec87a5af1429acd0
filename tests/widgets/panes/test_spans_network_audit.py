"""The spans, the requests and the audit log."""

import asyncio
import sqlite3
from contextlib import closing

from crenel.engine.record.schema import DATABASE, NETWORK, TRACES
from crenel.engine.record.spans import OpenSpan
from support.dashboards import dashboard
from support.records import crash, exchange, sample_run, start_run


async def test_the_span_tree_folds_and_draws_bars_on_one_axis():
    sample_run()
    async with dashboard() as viewer:
        await viewer.press("3")
        await viewer.see("▾ container/wait", "├── GET a.test/user", "└── BLOCK GET b.test/track")
        wait, user = (viewer.lines[viewer.place_of(t)[1]] for t in ("container/wait", "/user"))
        assert wait.count("━") > user.count("━") > 0
        assert wait.index("━") < user.index("━")
        await viewer.click("a.test/admin")
        await viewer.press("h", "space")
        await viewer.see("▸ container/wait (+4)", without=["a.test"])
        await viewer.press("l", "j", "v")
        await viewer.see("Attributes", '"url": "https://a.test/user"')


async def test_an_open_span_ends_live_and_the_cursor_keeps_its_span():
    recorder = start_run()
    first, second = OpenSpan("first/step"), OpenSpan("second/step")
    recorder.open_span(first)
    recorder.end_span(second)
    recorder.flush()
    async with dashboard() as viewer:
        await viewer.press("3", "f")
        await viewer.see("open", "2 of 2")
        recorder.exchange(exchange(parent=first.id))
        recorder.end_span(first, first.start + 2.5)
        recorder.flush()
        await viewer.see("2.5s", "└── GET a.test/", "3 of 3")
        await viewer.on_cursor("second/step")
    recorder.close(0, "command")


async def test_enter_on_a_span_goes_to_its_request_or_to_the_log_of_that_moment():
    recorder = start_run()
    recorder.console("stdout", b"early\n" * 200)
    moment = OpenSpan("the/moment")
    moment.start += 0.002
    recorder.end_span(moment, moment.start)
    await asyncio.sleep(0.005)
    recorder.console("stdout", b"just after\n" + b"late\n" * 200)
    await asyncio.sleep(0.005)
    for number in range(300):
        recorder.exchange(exchange(path=f"/page/{number}"))
    recorder.close(0, "command")
    async with dashboard() as viewer:
        await viewer.press("3")
        await viewer.see("TOOK")
        await viewer.click("a.test/page/5", times=2)
        await viewer.see("200 GET https://a.test/page/5", "6 of 300")
        await viewer.press("3", "g", "enter")
        await viewer.on_cursor("just after")


async def test_requests_are_filtered_and_opened_with_headers_body_and_decision():
    sample_run()
    async with dashboard(size=(120, 50)) as viewer:
        await viewer.press("4")
        await viewer.see("3 hosts", "1 blocked", "BLOCK  GET    b.test/track", "4 requests")
        await viewer.enter("/", "status:2 method:get")
        await viewer.see("1 request", without=["b.test", "/admin", "c.test"])
        await viewer.press("enter")
        await viewer.see("Bearer [REDACTED]", '"login": "octo"', 'net allow_http "a.test"')
        await viewer.press("escape", "escape", "g", "enter", "l", "l")
        await viewer.see("200 POST https://c.test/v1", "dashboard", "1.2s")


async def test_totals_per_host_lead_to_that_hosts_requests():
    sample_run()
    async with dashboard() as viewer:
        await viewer.press("4", "v")
        await viewer.see("RECEIVED")
        rows = [line.strip("│▌ ").split()[:4] for line in viewer.lines if ".test" in line]
        assert rows == [
            ["a.test", "2", "0", "0"],
            ["c.test", "1", "0", "0"],
            ["b.test", "1", "1", "0"],
        ]
        await viewer.press("enter")
        await viewer.see("/user", "/admin", without=["b.test"])


async def test_the_audit_view_verifies_filters_and_shows_an_entry_with_its_signature():
    recorder = sample_run()
    with closing(sqlite3.connect(f"file:{recorder.folder / DATABASE}?immutable=1", uri=True)) as db:
        seq, digest = db.execute(
            "SELECT seq, hash FROM entries WHERE host = 'b.test' AND type = 'network'"
        ).fetchone()
        (previous,) = db.execute("SELECT hash FROM entries WHERE seq = ?", [seq - 1]).fetchone()
    async with dashboard(size=(100, 50)) as viewer:
        await viewer.press("5")
        await viewer.see("INTACT", "record sealed")
        await viewer.enter("/", "type:net since:1h")
        await viewer.see("4 entries", without=["record sealed"])
        await viewer.press("enter")
        await viewer.see(digest, previous, "ed25519", '"url": "https://b.test/track"')
        await viewer.press("escape", "escape")
        await viewer.enter("/", "database")
        await viewer.see("1 entry", "Starting server")
        await viewer.press("escape")
        await viewer.enter("/", "until:2001-01-01")
        await viewer.see("Nothing matches")
        await viewer.enter("/", " type:zebra")
        await viewer.see("no type fits")


async def test_one_key_jumps_to_the_first_bad_entry():
    path = sample_run().folder / NETWORK
    async with dashboard() as viewer:
        await viewer.press("5")
        await viewer.see("INTACT")
        path.write_bytes(path.read_bytes().replace(b'"status":401', b'"status":200'))
        await viewer.press("v")
        await viewer.see("TAMPERED")
        await viewer.press("b")
        await viewer.on_cursor("BAD GET a.test/admin 401")


async def test_a_live_run_is_unsealed_until_it_ends():
    recorder = start_run()
    recorder.checkpoint()
    async with dashboard() as viewer:
        await viewer.press("5")
        await viewer.see("UNSEALED")
        recorder.close(0, "command")
        await viewer.see("INTACT", "record sealed")


async def test_a_crash_leaves_its_open_requests_listed():
    recorder, ended = start_run(), exchange(path="/done")
    recorder.write_ahead(ended)
    recorder.exchange(ended)
    recorder.write_ahead(exchange(path="/open"))
    async with dashboard() as viewer:
        await viewer.press("4")
        await viewer.see("a.test/done", without=["a.test/open"])
        crash(recorder)
        await viewer.see("a.test/open", "cut off")
        await viewer.press("enter")
        await viewer.see("broke off before this request ended")


async def test_lost_and_garbled_files_are_reported_in_every_view():
    folder = sample_run().folder
    (folder / DATABASE).write_bytes(b"not a database" * 100)
    (folder / TRACES).unlink()
    (folder / NETWORK).write_bytes(b'[]\n{"url": 1}\n\xff\n')
    async with dashboard() as viewer:
        await viewer.see("a damaged line", "Connected to database")
        for key, text in [("3", "No such file"), ("4", "a damaged line"), ("5", "TAMPERED")]:
            await viewer.press(key, "enter", "c", "escape", "space", "b")
            await viewer.see(text)


async def test_a_placeholder_sent_to_the_wrong_host_is_flagged():
    recorder = start_run()
    recorder.exchange(exchange("b.test", trace={"stray_placeholder": "github"}))
    recorder.close(0, "command")
    async with dashboard() as viewer:
        await viewer.press("4")
        await viewer.see("PLACEHOLDER SENT b.test/", "DECISION")


async def test_model_tokens_are_shown_for_each_call_and_summed():
    recorder = start_run()
    recorder.exchange(exchange())
    for taken in (1000, 500):
        call = OpenSpan("model/call", attributes={"gen_ai.operation.name": "chat"})
        recorder.open_span(call)
        call.attributes |= {"gen_ai.usage.input_tokens": taken, "gen_ai.usage.output_tokens": 7}
        recorder.end_span(call)
    recorder.close(0, "command")
    async with dashboard() as viewer:
        await viewer.press("3")
        await viewer.see("1,000 in, 7 out")
        await viewer.press("4")
        await viewer.see("tokens 1,500 in, 14 out")
