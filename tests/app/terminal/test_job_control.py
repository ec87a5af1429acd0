"""`crenel run` as a job of a real shell: Ctrl-Z, `fg`, `bg`, pipelines and redirections."""

import termios

import pytest

from crenel.engine.model.project import Project
from support.fixtures import eventually


def test_ctrl_z_suspends_and_fg_returns_to_the_screen(shell):
    shell.start(r"printf '\033[?1049h\033[?2004hready\n'; read word; echo got $word; exit 5")
    shell.expect("ready")
    shell.type("\x1a")
    assert shell.prompt() == 148
    assert b"[?1049l" in shell.output and shell.settings == shell.first_settings
    shell.type("fg\r")
    shell.until_raw()
    shell.type("more\r")
    assert shell.prompt() == 5
    assert b"got more" in shell.output and shell.output.count(b"[?2004h") == 2


def test_a_job_in_the_background_runs_until_it_needs_the_keyboard(shell, run_folder):
    script = "echo ready; until [ -e go ]; do sleep 0.1; done; touch on; read -sp : w"
    shell.start(f"{script}; rm go on; exit $w")
    shell.expect("ready")
    shell.type("\x1a")
    shell.prompt()
    shell.do("bg")
    (run_folder() / "go").touch()
    eventually(lambda: shell.text().count("Stopped") == 2)
    eventually((run_folder() / "on").exists)
    shell.type("fg\r")
    shell.until_raw()
    shell.type("7\r")
    assert shell.prompt() == 7


def test_a_suspended_run_can_be_stopped(shell, crenel):
    shell.start("trap 'exit 9' TERM; echo ready; read word")
    shell.expect("ready")
    shell.type("\x1a")
    shell.prompt()
    crenel("stop", "--all")
    assert crenel("wait").returncode == 9
    assert shell.do("fg") == 9


def test_ctrl_z_suspends_a_whole_pipeline(shell):
    script = "trap 'exit 3' CONT; echo ready; while :; do sleep 0.1; done"
    shell.start(script, "set -o pipefail; {} | cat")
    shell.expect("ready")
    shell.type("\x1a")
    assert shell.prompt() == 148
    assert shell.do("fg") == 3


def test_each_stream_is_a_terminal_if_it_is_one_outside(shell, workspace):
    script = "for fd in 0 1 2; do [ -t $fd ] && on+=$fd; done; echo $on >>~/seen"
    for line in ("{}", "true | {}", "{} | cat", "{} 2>/dev/null", "{} >/dev/null 2>&1"):
        shell.start(script, line)
        assert shell.prompt() == 0
    seen = (Project.at(workspace).home / "seen").read_text()
    assert seen.split("\n") == ["012", "12", "02", "01", "", ""]


def test_a_prompt_works_while_stdin_and_stdout_carry_data(shell, workspace, recorded):
    script = "read -s -p 'word? ' word </dev/tty; cat; printf '\\377%s\\n' $word"
    shell.start(script, "echo piped | {} >out")
    shell.expect("word?")
    shell.until_raw()
    shell.type("hidden\r")
    assert shell.prompt() == 0
    assert (workspace / "out").read_bytes() == b"piped\n\xffhidden\n"
    assert b"hidden" not in shell.output and shell.settings == shell.first_settings
    assert ("stderr", "word? ") in [(line["stream"], line["line"]) for line in recorded("logs")]


def test_a_pager_after_the_run_gets_every_key(shell, workspace, run_folder):
    pager = "(stty -icanon; echo paging; until [ -e go ]; do sleep 0.1; done; head -c 4) </dev/tty"
    shell.start("echo ready >&2; until [ -e done ]; do sleep 0.1; done", f"{{}} | {pager} | cat")
    shell.expect("ready")
    eventually(lambda: shell.text() and not shell.settings[3] & termios.ICANON)
    shell.type("keys")
    shell.expect("keys")
    (workspace / "go").touch()
    shell.expect("keyskeys")
    (run_folder() / "done").touch()
    assert shell.prompt() == 0


def test_a_password_for_another_program_of_the_pipeline_stays_outside(
    shell, workspace, recorded, run_folder
):
    asker = "(stty -echo; until [ -e go ]; do sleep 0.1; done; head -n 1 >got) </dev/tty"
    shell.start("echo ready >&2; until [ -e done ]; do sleep 0.1; done", f"{{}} | {asker}")
    shell.expect("ready")
    eventually(lambda: shell.text() and not shell.settings[3] & termios.ECHO)
    shell.type("private\r")
    (workspace / "go").touch()
    got = workspace / "got"
    assert eventually(lambda: got.exists() and got.read_text()) == "private\n"
    (run_folder() / "done").touch()
    assert shell.prompt() == 0
    assert [line["line"] for line in recorded("logs")] == ["ready"]


def test_lines_reach_a_command_that_waits_for_input_before_it_reads(shell, workspace):
    shell.start("echo ready >&2; until read -t 0; do sleep 0.1; done; cat", "{} >out")
    shell.expect("ready")
    shell.type("first\rsecond\r\x04")
    assert shell.prompt() == 0
    assert shell.output.count(b"first") == shell.output.count(b"second") == 1
    assert (workspace / "out").read_text() == "first\nsecond\n"


def test_a_line_goes_to_a_command_with_piped_input_only_if_it_waits_for_one(shell, run_folder):
    script = "echo asking; timeout --foreground 60 head -n 1 /dev/tty >out; echo got it\n"
    shell.start(script + "until [ -e go ]; do sleep 0.1; done", "true | {}")
    shell.expect("asking")
    shell.type("answer\r")
    shell.expect("got it")
    shell.type("echo for the $0\r")
    shell.expect("echo for the")
    (run_folder() / "go").touch()
    shell.expect("for the bash")
    assert (run_folder() / "out").read_text() == "answer\n"


@pytest.mark.parametrize("redirection", ["", "</dev/null"])
def test_ctrl_c_ends_the_loop_that_called_the_run(shell, redirection):
    shell.start(
        "echo ready; exec sleep 600", f"bash -c 'for _ in 1 2; do {{}}; done' {redirection}"
    )
    shell.expect("ready")
    shell.type("\x03")
    assert shell.prompt() == 130
    assert shell.output.count(b"exited 130") == 1 and shell.settings == shell.first_settings


@pytest.mark.not_on_cluster("its two runs share one folder")
def test_runs_that_overlap_leave_the_terminal_as_it_was(shell, workspace, configure):
    configure("isolate: false")  # Or the second run would ask.
    script = "echo in $1; until [ -e go$1 ]; do sleep 0.1; done"
    both = "bash -c '{0} 1 <&0 & until [ -e go ]; do sleep 0.1; done; {0} 2'"
    shell.start(script, both)
    for step, text in (("none", "in 1"), ("go", "in 2"), ("go1", "exited 0")):
        (workspace / step).touch()
        shell.expect(text)
    (workspace / "go2").touch()
    assert shell.prompt() == 0
    assert shell.settings == shell.first_settings


def test_a_run_that_starts_in_the_background_has_a_terminal_after_fg(shell):
    shell.start("echo ready; read word; [ -t 0 ] && exit $word", "{} &")
    shell.prompt()
    shell.expect("ready")
    shell.type("fg\r")
    shell.until_raw()
    shell.type("8\r")
    assert shell.prompt() == 8


def test_the_terminals_special_keys_are_the_users(shell):
    shell.do("stty erase ^H susp undef -ixon")
    shell.start("stty -a")
    shell.prompt()
    assert all(part in shell.output for part in (b"erase = ^H", b"susp = <undef>", b" -ixon "))


def test_a_large_paste_arrives_whole(shell, workspace):
    paste = "\x1b[200~" + "pâté, a\ttab and a\rreturn\x1b[A " * 4000 + "\x1b[201~"
    shell.start(f"stty raw -echo; echo ready; head -c {len(paste.encode())} >~/out")
    shell.expect("ready")
    shell.type(paste)
    assert shell.prompt() == 0
    assert (Project.at(workspace).home / "out").read_bytes() == paste.encode()


def test_one_who_types_to_a_command_with_piped_input_is_asked(shell, site):
    script = f"read -n 1 -p 'go? ' </dev/tty; curl -s {site.url()}"
    shell.start(script, "true | {}", *site.known)
    shell.until_raw()
    shell.type("\r")
    shell.expect(f"{site.destination} waits for you (GET /). Press Ctrl-] to answer")
    shell.type("\x1d")
    shell.expect("Network")
