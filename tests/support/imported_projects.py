"""Runs `crenel init` in this process, on files that a test gives."""

import argparse
from pathlib import Path
from textwrap import dedent

from crenel.app.commands import init
from support.policies import run_settings


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(dedent(text).encode())


def initialised(files, *arguments):
    """Returns the settings of `main`, those of each zone by its name, and the text of the file."""
    write(files)
    parser = argparse.ArgumentParser()
    init.configure(parser)
    parser.set_defaults(dockerfile=False)
    assert init.main(parser.parse_args(arguments)) == 0
    main = run_settings("--trust")
    return main, {zone.zone: zone for zone in main.zones}, Path("agent.yaml").read_text()
