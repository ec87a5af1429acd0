"""`crenel demo` runs three scripted agents against mock servers, and then audits one's run."""

import asyncio
from argparse import ArgumentParser, Namespace

from ...engine.control import client
from ...engine.control.messages import Answer
from ...engine.model.backends import LOCAL_BACKENDS
from ...engine.model.cause import chain_text
from ...engine.record.runs import wait_for
from ...engine.util import paths
from ..cli import dispatch
from ..demo.run import demo_runs
from ..demo.scenario import BUG_FIX, CLEAN_UP, PACKAGES
from ..messages import say
from ..terminal.attachment import interactive
from ..terminal.notifications import destination


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", choices=LOCAL_BACKENDS, help="the sandbox to use")
    parser.add_argument("--image", help="the Docker image to run it in")


def main(args: Namespace) -> int:
    say("the sandboxes, proxies and records are real, and the agents are scripted")
    say("their servers (*.demo.test) are mocks on this machine's loopback")
    with demo_runs(args.backend, args.image) as ids:
        run_id = ids[BUG_FIX.name]
        if interactive():
            from ..dashboard.launch import open_dashboard

            open_dashboard(run_id)
        else:
            asyncio.run(_answer(run_id))
            _review(run_id, ids[CLEAN_UP.name])
    if not interactive():
        dispatch(["trace", run_id])
    say("the demo's agents have ended. `crenel audit demo` now checks the first one's record:")
    verdict = dispatch(["audit", run_id])
    say("look back with `crenel trace demo`, or try `crenel run -- COMMAND`")
    return verdict


def _review(bug_fix: str, clean_up: str) -> None:
    """Reviews in place of a person at a terminal: undoes the clean-up and applies the fix."""
    for run_id in (clean_up, bug_fix):
        wait_for(paths.run_dir(run_id))
    say(f"{CLEAN_UP.name} deleted the only copy of the readings, so the demo undoes it")
    dispatch(["undo", clean_up, "-y"])
    say(f"{BUG_FIX.name} fixed the bug in a private copy, so the demo applies it")
    dispatch(["apply", bug_fix, "-y"])


async def _answer(run_id: str) -> None:
    """Answers in place of a person at a terminal: allows the package and denies the upload."""
    answered: set[int] = set()
    async for status in client.watch(run_id):
        for question in status["questions"]:
            if question["state"] == "waiting" and question["id"] not in answered:
                answered.add(question["id"])
                reply: Answer = {
                    "question": question["id"],
                    "newest": question["newest"],
                    "allow": question["host"] == PACKAGES,
                    "scope": "once",
                    "applies_to": "host",
                    "by": "demo",
                }
                say(f"{destination(question)} waits; with no terminal, the demo answers by itself")
                say(f"unverified cause: {chain_text(question['cause']) or 'unknown'}")
                say(client.answer(run_id, reply))
