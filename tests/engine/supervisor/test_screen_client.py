import pytest

from crenel.engine.supervisor import screen_client
from crenel.engine.supervisor.screen_client import ScreenClient
from support.fixtures import eventually
from support.terminal import Terminal

SECRET = "QZ7k81fnw3Hq0plmB62xTa9e"
# Draws as Claude Code does: a spinner that is erased, and words that the cursor spaces.
AGENT = r"""
echo plain first
printf '\033[?2004h✶ Thinking…\n'
printf '\033[A\033[2K● I\033[5Gdeleted\033[13Gone\033[17Gflaky\033[23Gtest.\n'
printf '\033[17G%s\033[5G%s\rkey\n\n' "${API_KEY#????????????}" "${API_KEY%????????????}"
read word; until [ "$(stty size)" = "24 60" ]; do sleep 0.05; done
printf '\033[A\033[2K\033[999C\033[3Dedge\n\033[?2004lplain last\n'
"""


def test_a_redrawn_terminal_is_logged_searched_and_signed_as_text(
    crenel, backend, workspace, recorded, crenel_home
):
    arguments = ["run", *backend, f"--env=API_KEY={SECRET}", "--", "sh", "-c", AGENT]
    with Terminal(arguments, workspace, 24, 100) as terminal:
        terminal.expect(f"key {SECRET}")
        eventually(lambda: "I deleted one flaky test." in crenel("logs", "--grep=one flaky").stdout)
        terminal.resize(24, 60)
        terminal.type("\r")
        assert terminal.exit_code() == 0
    lines = [
        (each["line"].strip(), each.get("screen")) for each in recorded("logs") if each["line"]
    ]
    drawn = [(line, True) for line in ("● I deleted one flaky test.", "key [REDACTED]", "edge")]
    assert lines == [("plain first", None), *drawn, ("plain last", None)]
    assert " " * 56 + "edge" in [each["line"] for each in recorded("logs")]
    found = crenel("audit", "search", "--type=console", "one flaky test").stdout
    assert "I deleted one flaky test." in found and crenel("audit").returncode == 0
    assert SECRET[12:].encode() not in next(crenel_home.glob("runs/*/logs.jsonl")).read_bytes()


def test_a_key_keeps_the_raw_output(configure, workspace, recorded):
    configure("logs: {screen: false}")
    with Terminal(["run", "--", "printf", r"a\033[5Gb\n"], workspace) as terminal:
        assert terminal.exit_code() == 0
    assert [each["line"] for each in recorded("logs")] == ["a\x1b[5Gb"]


@pytest.mark.parametrize(
    ("reader", "problem"),
    [
        (["/no/such/program"], "No such file"),
        (["sh", "-c", "head -c 1 >/dev/null; kill -SEGV $$"], "it stopped"),
        (["sleep", "600"], "too slow"),
    ],
    ids=["missing", "crashed", "stuck"],
)
async def test_output_is_kept_raw_if_the_reader_fails(monkeypatch, reader, problem):
    monkeypatch.setattr(screen_client, "READER", reader)
    monkeypatch.setattr(screen_client, "UNREAD_LIMIT", 4)
    monkeypatch.setattr(screen_client, "PATIENCE", 0.1 if problem == "too slow" else 60)
    kept, events = [], []
    client = ScreenClient(24, 80, kept.append, events.append)
    client.add(b"one\ntw")
    client.add(b"o\x1b[Cthree\n")
    assert client.is_behind
    await client.catch_up()
    client.add(b"four\n")
    await client.finish()
    assert kept == [b"one\ntw", {"lines": [], "picked": []}, b"two\x1b[Cthree\n", b"four\n"]
    (event,) = events
    assert problem in event.msg and not client.is_behind


async def test_what_was_on_the_screen_outlives_a_crash_of_the_reader(monkeypatch):
    monkeypatch.setattr(screen_client, "UNREAD_LIMIT", 0)
    monkeypatch.setattr(screen_client, "DRAWN_KEPT", 20)
    kept, events = [], []
    client = ScreenClient(24, 80, kept.append, events.append)
    client.add(b"\x1b[?2004h" + SECRET.encode() + b"\x1b[Hlast words")
    await client.catch_up()
    client._send(screen_client.PacketKind.RESIZE, b"not a size")
    await client.finish()
    assert kept[-1] == b"\x1b[Hlast words" and "it stopped" in events[0].msg


async def test_a_frame_with_too_much_text_is_refused(monkeypatch):
    monkeypatch.setattr(screen_client, "PACKET_LIMIT", 100_000)
    kept, events = [], []
    client = ScreenClient(24, 80, kept.append, events.append)
    client.add(b"\x1b[Hx" + b"\x1b[60000b" * 10)
    await client.finish()
    assert len(str(kept)) < 1000 and "too much text" in events[0].msg
