"""Real runs in a sandbox, whose requests are answered with the dashboard's keys."""

import os
import re
import signal
import time

import pytest

from crenel.engine.control import client
from crenel.engine.record import runs
from crenel.engine.view import approval_selection
from support.dashboards import dashboard
from support.fake_secrets import DOTENV, KEY
from support.fixtures import eventually
from support.origins import Origin
from support.terminal import Terminal

LONG_HOST = ".".join(letter * 60 for letter in "abcd") + ".long.test"
AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def origin():
    with Origin() as server:
        yield server


@pytest.fixture
def start(crenel, bubblewrap, origin):
    """Runs a script in which `get HOST PATH` fetches from the origin and prints the status."""

    def start(script, *flags):
        get = f'curl -gso /dev/null -w "$2 got %{{http_code}}\\n" $3 "http://$1:{origin.port}$2"'
        hosts = [
            f"--add-host={host}:127.0.0.1" for host in ("a.test", "b.test", "x.a.test", "y.a.test")
        ]
        command = ["sh", "-c", f"get() {{ {get}; }}; {script}; sleep 170"]
        result = crenel(
            "run",
            "-d",
            *bubblewrap,
            "--unlisted=ask",
            "--ask-timeout=170",
            *hosts,
            *flags,
            "--",
            *command,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    yield start
    crenel("stop", "--all")


def states(run_id):
    return [question["state"] for question in client.status(run_id)["questions"]]


async def test_counts_are_current_agree_everywhere_and_outlast_a_crash(start, origin, workspace):
    (workspace / "agent.yaml").write_text(
        f'policy: |\n  net deny "b.test:{origin.port}"\n  net mute_hosts "x.a.test:{origin.port}"\n'
    )
    script = f"{AWAIT_GO}; get b.test /; for n in 1 2 3; do get x.a.test /; done"
    # With checkpoints, `go` may count as a change, which the dashboard shows before a crash.
    run = runs.find(start(script, "--trust", "--no-checkpoints"))
    async with dashboard(run.id, size=(140, 30)) as viewer:
        await viewer.see("0 requests")
        (workspace / "go").touch()
        await viewer.see("4 requests · 1 blocked")
        await viewer.press("4")
        await viewer.see("1 blocked · 3 muted", without=["4 blocked"])
        await viewer.press("1", "v")
        await viewer.until(lambda: re.search("counts +4 requests", viewer.text))
    os.kill(run.metadata["pid"], signal.SIGKILL)
    runs.wait_for(run.folder)
    async with dashboard(run.id) as viewer:
        await viewer.see("crashed", "4 requests · 1 blocked")


async def test_a_releases_and_d_denies_from_any_view_and_a_denial_can_be_lifted(
    start, origin, workspace
):
    async with dashboard() as viewer:
        written = []
        viewer.app._driver.write = written.append
        start(f"get a.test /one; get b.test /two; {AWAIT_GO}; get b.test /two")
        await viewer.press("4")
        await viewer.read(
            "1 waiting", f"▌a.test:{origin.port}  GET /one", "unverified cause: curl", "1 in flight"
        )
        await viewer.press("a", "?")
        await viewer.read("▌b.test", "Keys")
        await viewer.press("d", "2")
        await viewer.read("/one got 200", "/two got 403", "Blocked lately")
        await viewer.press("a")
        await viewer.see("a retry will pass")
        (workspace / "go").touch()
        await viewer.see("/two got 200", without=["Blocked lately"])
        first, second = (each for each in written if each.startswith("\a\x1b]"))
        assert f"a.test:{origin.port} waits" in first and "b.test" in second
    assert [request.path for request in origin.requests] == ["/one", "/two"]


async def test_enter_shows_a_held_body_as_text_and_the_keys_answer_it_there(start, origin):
    post = f"curl -so /dev/null -H 'X-Note: [red]hi' -d \"$2\" http://$1:{origin.port}/new"
    start(f"post() {{ {post}; }}; post a.test 'note=[b]first'; post b.test note=second")
    async with dashboard() as viewer:
        await viewer.see("▌a.test", "↑ 13 B", "enter show")
        await viewer.press("enter")
        await viewer.read("Before you answer", "[red]hi", "note = [b]first")
        await viewer.press("a")
        await viewer.see("▌b.test", "enter show", without=["Before you answer"])
        await viewer.press("p")
        await viewer.see("note = second", without=["first"])
        await viewer.press("escape", "4")
        await viewer.see("1 in flight", "p show")
        await viewer.press("enter")
        await viewer.see("In flight.", "User-Agent", without=["Before you answer"])
    assert [request.body for request in origin.requests] == [b"note=[b]first"]


async def test_secrets_are_masked_by_a_key_or_a_flag_and_each_outcome_is_named(
    start, crenel, origin, workspace
):
    (workspace / ".env").write_text(DOTENV)
    post = f"curl -so /dev/null --data-binary @.env http://a.test:{origin.port}/new"
    run_id = start(f"{post}; {post}; {post}; exit", f"--allow=a.test:{origin.port}")
    async with dashboard(size=(120, 40)) as viewer:
        await viewer.read("carries DB_PASSWORD, STRIPE_KEY from .env in its body", "m mask once")
        await viewer.press("m")
        await viewer.see(
            "MASKED  STRIPE_KEY from .env", "unverified cause: curl", without=["damaged"]
        )
    for number, answer in ((2, ["approve", "--mask"]), (3, ["deny"])):
        eventually(lambda n=number: n in [q["id"] for q in client.status(run_id)["questions"]])
        assert crenel(*answer, run_id, "a.test", "--about=secret").returncode == 0
    summary = crenel("wait", run_id).stderr
    assert f"STRIPE_KEY from .env   masked for a.test:{origin.port} (body)   ×2" in summary
    assert f'allow with: secret allow "DB_PASSWORD" "a.test:{origin.port}"' in summary
    assert [KEY.encode() in request.body for request in origin.requests] == [False, False]


async def test_a_wildcard_for_the_run_then_always_and_undo(start, crenel, origin):
    start("get x.a.test /x; get y.a.test /y; get b.test /kept; get b.test /other")
    async with dashboard() as viewer:
        await viewer.read("▌x.a.test")
        await viewer.press("w")
        await viewer.see("w for *.a.test")
        await viewer.press("r")
        await viewer.read("/y got 200", "▌b.test", "w for this host")
        await viewer.press("w")
        await viewer.click("A always")
        await viewer.see("/kept got 200", "GET /other")
        assert 'GET "/kept"' in crenel("policy", "show").stdout
        await viewer.press("u")
        await viewer.read("undone")
        await viewer.press("D")
        await viewer.see("/other got 403")
    rules = crenel("policy", "show").stdout
    assert f'net deny "b.test:{origin.port}"' in rules
    assert "/kept" not in rules


async def test_the_questions_of_all_runs_are_listed_and_chosen_from(start):
    first = start("get a.test /first", "--name=one")
    eventually(lambda: states(first))
    second = start("get b.test /a & get b.test /b & wait", "--name=two")
    async with dashboard() as viewer:
        await viewer.read("2 waiting", "▌a.test", "×2 GET")
        await viewer.press("J", "a")
        await viewer.see("/a got 200", "/b got 200", "▌a.test")
        assert (states(first), states(second)) == (["waiting"], [])


async def test_opened_on_a_run_it_selects_that_runs_question_before_an_older_one(start):
    other = start("get a.test /other")
    eventually(lambda: states(other))
    mine = start("get b.test /mine")
    eventually(lambda: states(mine))
    async with dashboard(mine) as viewer:
        await viewer.read("2 waiting", "▌b.test", " left")
        await viewer.press("a")
        await viewer.see("/mine got 200")
        assert states(other) == ["waiting"]


async def test_typing_is_never_taken_for_an_answer(start, workspace):
    run_id = start(f"{AWAIT_GO}; get a.test /")
    async with dashboard() as viewer:
        await viewer.press("/", "x")
        (workspace / "go").touch()
        await viewer.read("1 waiting", "ends the typing")
        await viewer.press("a", "d", "enter")
        await viewer.see("filter: xad", "a allow once")
        viewer.burst("\x1b/dAta")
        await viewer.see("Filter dAta")
        assert states(run_id) == ["waiting"]


async def test_a_key_does_not_answer_a_request_that_has_just_appeared(start, monkeypatch):
    monkeypatch.setattr(approval_selection, "SETTLE_SECONDS", 1000)
    run_id = start("get a.test /")
    async with dashboard(size=(50, 12)) as viewer:
        await viewer.see("1 waiting")
        await viewer.press("a")
        await viewer.see("Not answered: it only just appeared. Press again")
        assert states(run_id) == ["waiting"]


async def test_a_request_whose_client_gave_up_can_be_allowed(start, origin, workspace):
    give_up = f"curl -s http://a.test:{origin.port}/slow & {AWAIT_GO}; rm go; kill $!"
    start(f"{give_up}; {AWAIT_GO}; get a.test /slow")
    async with dashboard() as viewer:
        await viewer.see("1 waiting")
        (workspace / "go").touch()
        await viewer.read("gave up")
        await viewer.press("a")
        await viewer.see("a retry will pass")
        (workspace / "go").touch()
        await viewer.see("/slow got 200")


@pytest.mark.parametrize("size", [(80, 24), (50, 12)])
async def test_the_whole_host_the_method_and_the_keys_stay_in_sight(start, origin, workspace, size):
    start(f"get {LONG_HOST} '/[/x][b{'/long' * 100}' -XDELETE & {AWAIT_GO}; get a.test /")
    async with dashboard(size=size) as viewer:
        await viewer.see("1 waiting")
        (workspace / "go").touch()
        await viewer.see("2 waiting", "DELETE /[/x][b/long", "A always", "d deny", "w ")
        shown = "".join(line.partition("┃▌")[2].strip("┃ ") for line in viewer.lines)
        assert f"{LONG_HOST}:{origin.port}" in shown


async def test_the_details_stay_on_a_request_in_flight_while_others_end(start, origin, workspace):
    script = f"get a.test /held & {AWAIT_GO}; get b.test /1; get b.test /2"
    start(script, f"--allow=b.test:{origin.port}")
    async with dashboard(size=(100, 40)) as viewer:
        await viewer.press("4")
        await viewer.read("1 in flight", "1 waiting")
        await viewer.press("enter")
        (workspace / "go").touch()
        await viewer.see("3 of 3", "In flight.")
        await viewer.press("a")
        await viewer.see(f"200 GET http://a.test:{origin.port}/held", "approved by dashboard")


async def test_an_answer_gets_through_a_flood_of_output(start):
    start("timeout 60 sh -c 'while seq 5000; do sleep 0.02; done' & get a.test /; kill $!")
    async with dashboard() as viewer:
        await viewer.read("1 waiting", "following")
        await viewer.until(lambda: len(viewer.views.logs.list.rows.numbers) > 100_000)
        await viewer.press("a")
        await viewer.see("1 request let through")
        await viewer.enter("/", "got")
        await viewer.see("/ got 200")


async def test_start_stop_and_destroy_from_the_run_list(bubblewrap, workspace, monkeypatch, start):
    monkeypatch.chdir(workspace)
    async with dashboard() as viewer:
        await viewer.enter("o", "--no-such-flag")
        await viewer.see("--no-such-flag", "crenel run --help")
        await viewer.enter("o", f"{bubblewrap[0]} --name mine -- sleep 170")
        await viewer.see("● working", "mine", "Started run")
        await viewer.press("X")
        await viewer.see("mine is running. In the list of runs, x stops it")
        await viewer.enter("x", "n")
        await viewer.see("Left as it is")
        await viewer.enter("x", "y")
        await viewer.see("Asked run")
        await viewer.see("✓ stopped")
        await viewer.press("x")
        await viewer.see("mine has ended")
        await viewer.enter("X", "y")
        await viewer.see("Removed run", "no runs yet")


def test_in_a_real_terminal(start, bubblewrap, workspace):
    start("get a.test /page", "--name=real")
    with Terminal(["real"], workspace, rows=24, columns=80) as terminal:
        terminal.expect("1 waiting")
        time.sleep(approval_selection.SETTLE_SECONDS)
        terminal.type("a")
        terminal.expect("/page got 200")
        terminal.type("1i")
        terminal.expect("Here is its output")
        terminal.expect("console · following")
        terminal.type(f"1o{bubblewrap[0]} --name=shell -- sh -c 'read x; echo $x$x; sleep 170'\r")
        terminal.expect("crenel   shell")
        terminal.type("i")
        terminal.expect("detaches")
        eventually(lambda: terminal.settings != terminal.first_settings)
        terminal.type("hello\r")
        terminal.expect("hellohello")
        rung = terminal.output.count(b"\a")
        start("get a.test /other", "--name=other")
        eventually(lambda: terminal.text() and terminal.output.count(b"\a") == rung + 1)
        terminal.type("\x1d")
        eventually(lambda: terminal.text() and terminal.output.count(b"\x1b[?1049h") == 2)
        terminal.type("2")
        terminal.expect("│ hellohello")
        terminal.expect("GET /other")
        assert terminal.output.count(b"\a") == rung + 1
        terminal.type("\x1d")
        assert terminal.exit_code() == 0
        assert terminal.settings == terminal.first_settings
        assert b"\x07" in terminal.output
