"""Large runs to read, written through the recorder."""

from support import records
from support.agent_sessions import CONCLUSION, EDIT, TASK, AgentSession

LAST_LINE = b"THE END"
_LINE = b"%07d INFO worker handled request for /api/v1/items/42 in 12ms status=200 user=abc\n"
_GREEN_INFO = b"\x1b[32mINFO\x1b[0m"
# The recorder is fed in this many turns, each with one line of stderr.
TURNS = 1000


def lines(numbers):
    return b"".join(_LINE % number for number in numbers)


def write_run(line_count, requests=0, *, coloured=False):
    """Returns the recorder of a sealed run, for its `run_id` and `folder`."""
    recorder = records.start_run()
    records.fill(recorder)
    response = records.message(b'{"ok": true}' * 10, {"Content-Type": "application/json"})
    for turn in range(TURNS if line_count else 0):
        printed = lines(_share(line_count, turn))
        recorder.console("stdout", printed.replace(b"INFO", _GREEN_INFO) if coloured else printed)
        recorder.console("stderr", b"warning: slow request\n")
        for number in _share(requests, turn):
            host = f"h{number % 100}.test"
            recorder.exchange(records.exchange(host, f"/item/{number}", response=response))
    recorder.console("stdout", LAST_LINE + b"\n")
    recorder.close(0, "command")
    return recorder


def write_conversation(turns):
    """Returns the recorder of a sealed run in which each turn has words, a call and its result."""
    recorder = records.start_run()
    records.say(recorder, "user", "Make the tests pass.")
    for turn in range(turns):
        call = records.tool_call(str(turn), "Bash", {"command": f"pytest -k case{turn}"})
        records.say(recorder, "assistant", "I will **look** at `clock.py` now. " * 20, call)
        records.say(recorder, "tool", records.tool_result(str(turn), lines(range(50)).decode()))
    recorder.close(0, "command")
    return recorder


def write_session(turns):
    """Returns the recorder of a sealed run. Each turn has a prompt, two model calls, an edit, and a
    command that makes a request and prints 4 kB."""
    session = AgentSession(recorder := records.start_run(["claude"]))
    for turn in range(turns):
        session.say("user", f"{turn}: {TASK}")
        edit, shell = session.reply("On it.", ("Edit", EDIT), ("Bash", {"command": "make test"}))
        session.answer(edit, "Updated")
        session.step("cart.py", edit)
        with session.command("make test", shell) as make:
            recorder.exchange(records.exchange(parent=make.id))
        session.answer(shell, lines(range(50)).decode())
        session.reply(CONCLUSION)
    session.reply(LAST_LINE.decode())
    recorder.close(0, "command")
    return recorder


def _share(total, turn):
    return range(turn * total // TURNS, (turn + 1) * total // TURNS)
