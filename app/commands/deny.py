"""`crenel deny` refuses a waiting request, or blocks its destination."""

from argparse import ArgumentParser, Namespace

from . import answering


def configure(parser: ArgumentParser) -> None:
    answering.configure(parser)


def main(args: Namespace) -> int:
    return answering.answer(args, allow=False)
