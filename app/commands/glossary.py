"""`crenel glossary` explains Crenel's own words. A test keeps docs/glossary.md the same."""

import shutil
import textwrap
from argparse import ArgumentParser, Namespace

TERMS = {
    "attestation": "A signature over a run's record up to some point",
    "back end": "What makes the sandbox: bubblewrap, which uses your machine's programs, or "
    "Docker or Kubernetes, which use an image",
    "checkpoint": "A saved state of the workspace, which `diff` and `undo` work from",
    "fragment": "A named set of rules, such as `toolchains/python`, that `--use` adds",
    "grant": "A secret that you store with `crenel grant`. The command holds a placeholder, and "
    "the proxy puts the secret in its place, for the grant's hosts only",
    "housekeeping": "What an agent runs or requests by itself, with no tool call",
    "isolated run": "A run that works in a private copy of the workspace, until you `apply` it",
    "known secret": "A value that Crenel found in a file such as `.env`, and looks for in requests",
    "mask": "To overwrite a secret in a request, and send the rest",
    "muted host": "A host that is blocked without a question, such as an agent's telemetry",
    "placeholder": "Made-up text that the command or its model gets in place of a secret",
    "quarantine": "To set aside a git hook or setting that the command wrote, so that your own "
    "git does not run it",
    "question": "A request that waits for you to allow or deny it",
    "record": "The signed files that say what a run printed, requested, ran and changed",
    "Rekor": "Sigstore's public log, in which you can enter a seal so that others can check it",
    "relay": "The one stream that carries a sandbox's traffic when it runs in a VM or a cluster",
    "rule": 'A line that allows, denies or asks, such as `net allow_http "example.com"`',
    "run": "One command in its sandbox, from start to exit. It has a name and an id",
    "seal": "A record's final signature. A run that is live or was killed is UNSEALED",
    "span": "One timed part of a run, such as a tool call, a process or a request",
    "step": "The changes between two checkpoints: those of one tool call, or a burst of writes",
    "supervisor": "The process outside the sandbox that runs its proxy and writes its record",
    "unlisted": "Covered by no rule. `--unlisted` says what happens to such a request",
    "unverified cause": "The tool call or command that seems to have sent a request. A hostile "
    "program could fake it",
    "workspace": "The folder in which you start a run, and which its command may change",
    "zone": "A further sandbox in a run, for a service such as a database. The command's is `main`",
}


def configure(_parser: ArgumentParser) -> None:
    """The command has no options."""


def main(_args: Namespace) -> int:
    width = max(shutil.get_terminal_size().columns - 2, 40)
    indent = " " * (max(map(len, TERMS)) + 2)
    for term, meaning in TERMS.items():
        print(textwrap.fill(term.ljust(len(indent)) + meaning, width, subsequent_indent=indent))
    return 0
