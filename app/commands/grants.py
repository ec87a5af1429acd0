"""`crenel grants` lists the stored grants, without their secrets."""

from argparse import ArgumentParser, Namespace

from ...engine.credentials import store
from ...engine.credentials.grant import Grant
from ...engine.util.errors import CrenelError
from ..messages import say
from ..output import add_output_option, print_json, print_table

_HEADER = ("NAME", "KEPT IN", "GRANTED", "HEADER", "VARIABLES", "HOSTS")


def configure(parser: ArgumentParser) -> None:
    add_output_option(parser)


def main(args: Namespace) -> int:
    grants: list[Grant] = []
    for name in store.names():
        try:
            grants.append(store.load(name))
        except CrenelError as error:
            say(str(error))
    if args.output == "json":
        for grant in grants:
            print_json(_fields(grant))
    elif grants:
        print_table(_HEADER, map(_row, grants))
    else:
        say("nothing is granted. Try `crenel grant github`")
    return 0


def _kept_in(grant: Grant) -> str:
    return "keyring" if grant.account else "file"


def _fields(grant: Grant) -> dict[str, object]:
    return {
        "name": grant.name,
        "kept_in": _kept_in(grant),
        "granted_at": grant.granted_at,
        "header": grant.header,
        "variables": grant.variables,
        "hosts": list(map(str, grant.hosts)),
        "placeholder": grant.placeholder,
    }


def _row(grant: Grant) -> tuple[str, ...]:
    lists = ",".join(grant.variables), ",".join(grant.host_names)
    return grant.name, _kept_in(grant), grant.granted_at[:10], grant.header, *lists
