"""`crenel revoke` removes a grant, also from runs in progress."""

from argparse import ArgumentParser, Namespace

from ...engine.credentials import store
from ...engine.credentials.grant import checked_name
from ...engine.util.errors import CrenelError
from ..messages import can_ask, say


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="as `crenel grants` lists it")


def main(args: Namespace) -> int:
    name = checked_name(args.name)
    grant = store.find(name)
    try:
        store.file_of(name).unlink()
    except FileNotFoundError:
        raise CrenelError(f"{name} is not granted. See `crenel grants`") from None
    say(f"{name} is revoked, also for runs in progress. Its service still accepts the secret")
    store.forget_secret(grant, attended=can_ask())
    return 0
