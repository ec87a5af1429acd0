"""`crenel approve` releases a waiting request, or allows its destination."""

from argparse import ArgumentParser, Namespace

from . import answering


def configure(parser: ArgumentParser) -> None:
    answering.configure(parser)


def main(args: Namespace) -> int:
    return answering.answer(args, allow=True)
