"""Short ways to make policies and settings."""

import argparse

from hypothesis import HealthCheck, settings

from crenel.app.run_options import add_run_options, settings_from
from crenel.engine.policy.hosts import split_destination
from crenel.engine.policy.policy import Policy
from crenel.engine.policy.rules import Request, parse_rule

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)


def policy(*lines):
    return Policy(parse_rule(line, f"test:{number}") for number, line in enumerate(lines, 1))


def http(destination="a.test", path="/", method="GET"):
    host, port = split_destination(destination)
    return Request(host, port or 443, "http", method, path)


def tcp(destination):
    return Request(*split_destination(destination), "tcp")


def run_settings(*arguments):
    """What `crenel run ARGUMENTS` would start with in the current folder."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    add_run_options(parser)
    return settings_from(parser.parse_args([str(argument) for argument in arguments]))


def lines(settings):
    return [rule.text for rule in settings.policy.rules]
