"""`crenel demo` runs a scripted agent against mock servers, and then audits the run."""

import asyncio
from argparse import ArgumentParser, Namespace

from ...engine.control import client
from ...engine.control.messages import Answer
from ...engine.model.backends import BACKENDS
from ..cli import dispatch
from ..demo.run import demo_run
from ..demo.scenario import PACKAGES
from ..messages import say
from ..terminal.attachment import interactive
from ..terminal.notifications import destination


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKENDS, help="the sandbox to use")
    parser.add_argument("--image", help="the Docker image to run it in")


def main(args: Namespace) -> int:
    say("the sandbox, proxy and record are real, and the agent is scripted")
    say("its servers (*.demo.test) are mocks on this machine's loopback")
    with demo_run(args.backend, args.image) as run_id:
        if interactive():
            from ..dashboard.launch import open_dashboard

            open_dashboard(run_id)
        else:
            asyncio.run(_answer(run_id))
    if not interactive():
        dispatch(["trace", run_id])
    verdict = dispatch(["audit", run_id])
    say("look back with `crenel trace demo`, or try `crenel run -- COMMAND`")
    return verdict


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
                say(f"the sandbox says it is for: {' → '.join(question['cause']) or 'unknown'}")
                say(client.answer(run_id, reply))
