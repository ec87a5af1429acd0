"""`crenel audit key`: print the public half of the key that signs this user's runs."""

from argparse import ArgumentParser, Namespace

from ...engine.audit import trust
from ..messages import say
from ..output import add_output_option, print_json


def configure(parser: ArgumentParser) -> None:
    add_output_option(parser)


def main(args: Namespace) -> int:
    key = trust.own_public_key()
    text, fingerprint = f"ed25519:{key.hex()}", trust.fingerprint(key)
    if args.output == "json":
        print_json({"key": text, "fingerprint": fingerprint})
    else:
        print(text, flush=True)
        say(f"its fingerprint is {fingerprint}")
    return 0
