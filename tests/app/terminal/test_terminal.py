"""A command at a real terminal."""

import pytest

from support.fake_secrets import DOTENV
from support.terminal import Terminal

IDLE = "while :; do sleep 0.1; done"
MODES_ON = r"\033[?1049h\033[?1003;1006h\033[?2004h\033[?25l\033[>1u"
MODES_OFF = [b"[?1049l", b"[?1003l", b"[?1006l", b"[?2004l", b"[?25h", b"[<1u"]


@pytest.mark.on_cluster
def test_the_command_has_a_terminal_that_follows_the_window(at_terminal, site):
    script = (
        f"trap 'stty size' WINCH; trap 'curl -s {site.url()}; exit 4' INT; tty; stty size; {IDLE}"
    )
    with at_terminal(script, *site.allowed) as terminal:
        terminal.expect("/dev/pts/0")
        terminal.expect("40 140")
        terminal.resize(30, 100)
        terminal.expect("30 100")
        terminal.type("\x03")
        terminal.expect("hello")
        assert terminal.exit_code() == 4


def test_typing_reaches_the_command_and_the_record(at_terminal, recorded):
    with at_terminal("echo ready; read name; echo hello $name") as terminal:
        terminal.expect("ready")
        terminal.type("wörld\r")
        assert terminal.exit_code() == 0
    assert [line["line"] for line in recorded("logs")] == ["ready", "wörld", "hello wörld"]


def test_the_terminal_is_restored_after_a_killed_command(at_terminal):
    with at_terminal(f"stty raw; printf '{MODES_ON}last'; kill -9 $$") as terminal:
        assert terminal.exit_code() == 137
        after_the_command = terminal.output.partition(b"last")[2]
        assert [mode for mode in MODES_OFF if mode not in after_the_command] == []
        assert terminal.settings == terminal.first_settings


def test_a_waiting_request_rings_and_names_the_key(at_terminal, site, crenel):
    with at_terminal(f"curl -s {site.url()}", *site.known) as terminal:
        terminal.expect(f"{site.destination} waits for you (GET /). Press Ctrl-] to answer")
        assert b"\a\x1b]777;notify;" in terminal.output
        run = crenel("pending", "--output=json").stdout.partition('"run":"')[2][:32]
        crenel("approve", run, site.destination)
        terminal.expect("hello")


def test_nothing_is_drawn_over_a_full_screen_program(at_terminal, site):
    script = f"printf '{MODES_ON}'; curl -s {site.url()}"
    with at_terminal(script, *site.known, "--ask-timeout=0.2") as terminal:
        terminal.exit_code()
    assert b"\a" in terminal.output and b"waits for you (" not in terminal.output


@pytest.mark.parametrize("key", ["\x1e", "\x1b[54;6u"], ids=["byte", "csi-u"])
def test_detach_and_attach_again(at_terminal, workspace, key):
    with at_terminal("echo ready; read word; echo got $word; exit 5") as terminal:
        terminal.expect("ready")
        terminal.type(key)
        terminal.expect("detached")
        assert terminal.exit_code() == 0
    with Terminal(["attach"], workspace) as terminal:
        terminal.expect("ready")
        terminal.type("more\r")
        terminal.expect("got more")
        assert terminal.exit_code() == 5


def test_attaching_does_not_ask_the_terminal_old_questions(at_terminal, workspace):
    old = r"\033[6n\033[>c\033]11;?\007\033]52;c;eA==\007\033[31mready"
    with at_terminal(rf"printf '{old}'; read word; printf '\033[5nnew'") as terminal:
        terminal.expect("ready")
        terminal.type("\x1e")
        assert terminal.exit_code() == 0
    with Terminal(["attach"], workspace) as terminal:
        terminal.expect("ready")
        terminal.type("\r")
        assert terminal.exit_code() == 0
    assert b"detaches\r\n\x1b[31mready" in terminal.output
    assert b"\x1b[5nnew" in terminal.output


def test_a_command_that_suspends_itself_goes_on(at_terminal):
    with at_terminal("kill -STOP 0; exit 6") as terminal:
        assert terminal.exit_code() == 6


def test_closing_the_terminal_stops_the_run(at_terminal, crenel):
    with at_terminal("echo ready; exec sleep 600") as terminal:
        terminal.expect("ready")
        terminal.hang_up()
        assert crenel("wait").returncode == 129


def test_a_request_that_carries_a_secret_names_it_and_the_keys(at_terminal, site, workspace):
    (workspace / ".env").write_text(DOTENV)
    post = f"curl -s -d @.env {site.url()}"
    with at_terminal(post, *site.known, "--allow", site.destination) as terminal:
        terminal.expect("carries DB_PASSWORD, STRIPE_KEY from .env in its body")
        terminal.type("\x03")
        terminal.expect("denied for")
    assert b"Press Ctrl-] to send, mask or deny it" in terminal.output
