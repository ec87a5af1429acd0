"""From a blocked request, through one key in the dashboard, to a verified record."""

import time

import pytest

from crenel.engine.view.approval_selection import SETTLE_SECONDS
from support.fixtures import eventually
from support.terminal import Terminal


def allow_once(terminal, site):
    """Presses `a` once, after the moment in which the dashboard takes no answer to a question."""
    terminal.expect("a allow once")
    time.sleep(SETTLE_SECONDS)
    assert site.connections == 0
    terminal.type("a")
    eventually(lambda: terminal.text() and site.requests)


def test_one_key_releases_curl_and_the_record_shows_a_changed_byte(
    sandboxed, site, crenel, workspace, crenel_home, recorded
):
    with Terminal([], workspace) as dashboard:
        dashboard.expect("crenel run")
        script = f"curl -s -o /dev/null -w '%{{http_code}}\\n' {site.url('/page')}"
        run = sandboxed(script, "-d", *site.known).stdout.strip()
        dashboard.expect(site.destination)
        allow_once(dashboard, site)
        assert crenel("wait", run).returncode == 0
        dashboard.type("q")
        assert dashboard.exit_code() == 0
    assert [line["line"] for line in recorded("logs")] == ["200"]
    assert [entry["decision"] for entry in recorded("network")] == ["approved"]

    intact = crenel("audit", run)
    assert intact.returncode == 0 and "INTACT" in intact.stdout
    file = crenel_home / f"runs/run_{run}/network.jsonl"
    file.write_bytes(file.read_bytes().replace(b"/page", b"/pagf", 1))
    tampered = crenel("audit", run)
    assert tampered.returncode == 1 and "TAMPERED" in tampered.stdout


def test_the_dashboard_opens_over_an_attached_run(backend, site, workspace):
    script = f"curl -s {site.url()}; read word; echo got $word"
    with Terminal(["run", *backend, *site.known, "--", "sh", "-c", script], workspace) as terminal:
        terminal.expect("Press Ctrl-] to answer")
        terminal.type("\x1d")
        eventually(lambda: terminal.text() and b"\x1b[?1049h" in terminal.output)
        allow_once(terminal, site)
        terminal.type("q")
        eventually(lambda: terminal.text() and b"hello" in terminal.output.rpartition(b"?1049l")[2])
        terminal.type("back\r")
        terminal.expect("got back")
        assert terminal.exit_code() == 0


@pytest.mark.parametrize("place", ["bubblewrap", "busybox_image"])
def test_the_demo_answers_by_itself_without_a_terminal(
    crenel, recorded, crenel_home, request, place
):
    chosen = request.getfixturevalue(place)
    result = crenel("demo", *(chosen if place == "bubblewrap" else ["--image", chosen]))
    assert result.returncode == 0, result.stderr
    assert "are mocks" in result.stderr
    assert "network/request GET packages.demo.test" in result.stdout and "INTACT" in result.stdout
    assert "unverified cause: Bash: fetch https://paste.demo.test" in result.stderr
    assert result.stdout.count("process/exec [link inferred] fetch") == 3
    assert "denied GAUGE_API_TOKEN for paste.demo.test" in result.stderr
    assert "restore readings/west.csv" in result.stderr and "change  tides.py" in result.stderr
    requests = recorded("network", "demo")
    assert {entry["host"].partition(".")[0]: entry["status"] for entry in requests} == {
        "telemetry": 403,
        "model": 200,
        "code": 200,
        "packages": 200,
        "paste": 403,
    }
    for folder in ("projects", "live", "copies", "spares"):
        assert not [*crenel_home.glob(f"{folder}/*")]
    assert "not applied" not in crenel("list").stdout
