"""`crenel deny` refuses a waiting request, or blocks its destination."""

from argparse import ArgumentParser, Namespace

from . import approve


def configure(parser: ArgumentParser) -> None:
    approve.configure(parser)


def main(args: Namespace) -> int:
    return approve.answer(args, allow=False)
