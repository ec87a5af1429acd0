"""`crenel grant` stores a secret with its hosts, `grants` lists those, and `revoke` removes one."""

import getpass
import os
import select
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import NoReturn

from ...engine.agents.agent import Service
from ...engine.credentials import grant as checks
from ...engine.credentials import store
from ...engine.credentials.grant import BUILT_IN, Grant, command_to_grant
from ...engine.util.clock import timestamp
from ...engine.util.errors import CrenelError
from ..messages import can_ask, say
from ..output import add_output_option, print_json, print_table

# A pipe that is silent for this many seconds may be one that nobody will write to.
SILENT_PIPE = 2

_HEADER = ("NAME", "KEPT IN", "GRANTED", "HEADER", "VARIABLES", "HOSTS")


def configure_grant(parser: ArgumentParser) -> None:
    parser.epilog = (
        "The secret comes from stdin, or else from the variable, or else from a prompt.\n"
        "Granting a name again replaces its secret, and keeps what you do not give."
    )
    parser.add_argument("name", metavar="NAME", help=f"{', '.join(BUILT_IN)}, or one of your own")
    parser.add_argument(
        "--host", action="append", metavar="HOST[:PORT]", help="where the secret may go; repeatable"
    )
    parser.add_argument(
        "--env", action="append", metavar="VAR", help="a variable for the placeholder; repeatable"
    )
    parser.add_argument("--header", help="the header that carries it (default: Authorization)")
    parser.add_argument("--no-keyring", action="store_true", help="keep it in a private file")
    _hide_unknown_arguments(parser)


def _hide_unknown_arguments(parser: ArgumentParser) -> None:
    report = parser.error

    def error(message: str) -> NoReturn:
        if message.startswith("unrecognized"):
            message = "there is an unknown argument. A secret goes to stdin or the prompt"
        report(message)

    vars(parser)["error"] = error


def grant(args: Namespace) -> int:
    name = checks.checked_name(args.name)
    earlier = store.find(name)
    kinds = [_amended(kind, args) for kind in _kinds(name, earlier)]
    if not kinds[0].hosts:
        raise CrenelError(f"{name} is not built in, so say where it goes: {command_to_grant(name)}")
    hosts = tuple(dict.fromkeys(map(checks.checked_host, kinds[0].hosts)))
    text, source = _secret(name, [variable for kind in kinds for variable in kind.variables])
    secret = checks.checked_secret(text)
    kind = [kind for kind in kinds if secret.startswith(kind.prefix)][-1]
    placeholder = checks.placeholder_for(name, secret)
    new = Grant(name, hosts, kind.variables, kind.header, placeholder, timestamp(), None)
    new = store.save(new, secret, use_keyring=not args.no_keyring, attended=can_ask())
    place = "the keyring" if new.account else f"the private file {store.file_of(name)}"
    say(
        f"{name} is granted, from {source}, and kept in {place}\n"
        f"it goes to {', '.join(new.host_names)} in the {new.header} header\n"
        f"use it: crenel run --grant {name} -- COMMAND"
    )
    try:
        store.forget_secret(earlier, attended=can_ask())
    except CrenelError as error:
        say(str(error))
    return 0


def _kinds(name: str, earlier: Grant | None) -> list[Service]:
    """Returns the defaults that flags override: the earlier grant's, or else the built-in ones."""
    kinds = BUILT_IN.get(name) or [Service((), (f"{name.upper().replace('-', '_')}_TOKEN",))]
    if not earlier:
        return kinds
    hosts = tuple(map(str, earlier.hosts))
    if any((kind.variables, kind.header) == (earlier.variables, earlier.header) for kind in kinds):
        return [kind._replace(hosts=hosts) for kind in kinds]
    return [Service(hosts, earlier.variables, earlier.header)]


def _amended(kind: Service, args: Namespace) -> Service:
    return kind._replace(
        hosts=args.host or kind.hosts,
        variables=tuple(map(checks.checked_variable, args.env or kind.variables)),
        header=checks.checked_header(kind.header if args.header is None else args.header),
    )


def _secret(name: str, variables: Sequence[str]) -> tuple[str, str]:
    """Reads the secret from stdin, a variable or a prompt, and returns it with its source."""
    if sys.stdin and not sys.stdin.isatty() and (piped := _piped(variables[0])):
        return piped, "stdin"
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return value, f"${variable}"
    if not can_ask():
        raise CrenelError(f"no secret was given. Pipe it to stdin, or set {variables[0]}")
    try:
        return getpass.getpass(f"Secret for {name} (not shown): ").strip(), "the prompt"
    except (EOFError, UnicodeError):
        raise CrenelError("no secret was given") from None


def _piped(variable: str) -> str:
    if not select.select([sys.stdin], [], [], SILENT_PIPE)[0]:
        say(f"waiting for the secret on stdin. To take it from ${variable}, add </dev/null")
    return sys.stdin.buffer.read(2 * checks.LONGEST_SECRET).decode(errors="replace").strip()


def configure_grants(parser: ArgumentParser) -> None:
    add_output_option(parser)


def grants(args: Namespace) -> int:
    stored: list[Grant] = []
    for name in store.names():
        try:
            stored.append(store.load(name))
        except CrenelError as error:
            say(str(error))
    if args.output == "json":
        for each in stored:
            print_json(_fields(each))
    elif stored:
        print_table(_HEADER, map(_row, stored))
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


def configure_revoke(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="as `crenel grants` lists it")


def revoke(args: Namespace) -> int:
    name = checks.checked_name(args.name)
    stored = store.find(name)
    try:
        store.file_of(name).unlink()
    except FileNotFoundError:
        raise CrenelError(f"{name} is not granted. See `crenel grants`") from None
    say(f"{name} is revoked, also for runs in progress. Its service still accepts the secret")
    store.forget_secret(stored, attended=can_ask())
    return 0
