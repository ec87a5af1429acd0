"""`crenel grant` stores a secret with its hosts, `grants` lists those, and `revoke` removes one."""

import getpass
import os
import select
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from ...engine.agents.agent import Service
from ...engine.agents.registry import AGENTS
from ...engine.credentials import aws_profile, github, store
from ...engine.credentials import grant as checks
from ...engine.credentials.grant import BUILT_IN, AwsProfile, Grant, SecretCommand, command_to_grant
from ...engine.credentials.package_logins import login_for
from ...engine.credentials.runtime_secrets import fetch
from ...engine.credentials.secret_command import parse_command
from ...engine.model.project import Project
from ...engine.model.trusted_exec import writable_folders
from ...engine.util.clock import parse_duration, timestamp
from ...engine.util.errors import CrenelError, error_context
from ..messages import can_ask, say
from ..output import add_output_option, print_json, print_table
from . import grant_ssh

# A pipe that is silent for this many seconds may be one that nobody will write to.
SILENT_PIPE = 2

# These take no stranger's data. Under S3 or API Gateway, any host may be a stranger's.
_AWS_SERVICES = ("bedrock-runtime", "bedrock", "sts")
_AWS_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_HEADER = ("NAME", "KEPT IN", "GRANTED", "HEADER", "VARIABLES", "HOSTS")


def configure_grant(parser: ArgumentParser) -> None:
    parser.epilog = (
        "The secret comes from stdin, or else from the variable, or else from your login to that\n"
        "package registry, or else from a prompt.\n"
        "Granting a name again replaces its secret, and keeps what you do not give."
    )
    add = parser.add_argument
    add("name", metavar="NAME", help=f"{', '.join(BUILT_IN)}, aws, ssh, or one of your own")
    add(
        "--host", action="append", metavar="HOST[:PORT]", help="where the secret may go; repeatable"
    )
    add("--env", action="append", metavar="VAR", help="a variable for the placeholder; repeatable")
    add("--header", help="the header that carries it (default: Authorization)")
    add("--query", metavar="PARAMETER", help="a parameter of the URL that may carry it too")
    add("--user", help="the user whose password it is, for git and package tools")
    add("--no-keyring", action="store_true", help="keep it in a private file")
    add("--from-command", metavar="COMMAND", help="store nothing, and run this for the secret")
    add("--refresh", metavar="DUR", help="run the command again after this long, such as 50m")
    add("--profile", help="the AWS profile that signs (default: yours)")
    add("--region", help="the AWS region (default: the profile's)")
    add("--sign", action=BooleanOptionalAction, help="for ssh: sign commits with the agent's key")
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
    if store.is_ssh(name):
        configure_grant(plain := ArgumentParser())
        return grant_ssh.grant(args, plain.parse_args([name]))
    if args.sign is not None:
        raise CrenelError("--sign is for your ssh-agent: crenel grant ssh --sign")
    earlier = store.find(name)
    signs = name == "aws" or args.profile is not None or (earlier and earlier.signs)
    new, secret, source = (_aws_grant if signs else _token_grant)(name, earlier, args)
    new = store.save(new, secret, use_keyring=not args.no_keyring, attended=can_ask())
    place = "the keyring" if new.account else f"the private file {store.file_of(name)}"
    kept = "no secret is stored" if new.source else f"kept in {place}"
    say(f"{name} is granted, from {source}, and {kept}\n{_where(new)}\nuse it: {_uses(new)}")
    try:
        store.forget_secret(earlier, attended=can_ask())
    except CrenelError as error:
        say(str(error))
    return 0


def _uses(grant: Grant) -> str:
    by_flag = f"crenel run --grant {grant.name} -- COMMAND"
    agents = [agent.name for agent in AGENTS.values() if agent.takes(grant.name, grant.variables)]
    return by_flag + f"\nthese get it without the flag: {', '.join(agents)}" * bool(agents)


def _where(grant: Grant) -> str:
    hosts = ", ".join(grant.host_names)
    if isinstance(grant.source, AwsProfile):
        others = ", and for any other host of AWS that you allow" * grant.source.anywhere
        return f"it signs requests for {hosts}{others}"
    in_query = f" or the URL's {grant.query} parameter" if grant.query else ""
    return f"it goes to {hosts} in the {grant.header} header{in_query}"


def _token_grant(name: str, earlier: Grant | None, args: Namespace) -> tuple[Grant, str, str]:
    """Returns the grant, its secret, and where that came from."""
    _refuse(args, ["region"], "is for `crenel grant aws`")
    kinds = [_amended(kind, args) for kind in _kinds(name, earlier)]
    if not kinds[0].hosts and (agent := AGENTS.get(name)):
        commands = " or ".join(f"`crenel grant {each}`" for each in agent.grants)
        raise CrenelError(f"{agent.title}'s key is stored under its provider's name: {commands}")
    if not kinds[0].hosts:
        raise CrenelError(f"{name} is not built in, so say where it goes: {command_to_grant(name)}")
    hosts = tuple(dict.fromkeys(map(checks.checked_host, github.with_api_hosts(kinds[0].hosts))))
    new = earlier or Grant(name, hosts, (), "", "", "", None, query=kinds[0].query)
    new = replace(
        new,
        hosts=hosts,
        query=checks.checked_parameter(new.query if args.query is None else args.query),
        user=checks.checked_user(new.user if args.user is None else args.user),
    )
    variables = [variable for kind in kinds for variable in kind.variables]
    new, text, source = _with_secret(new, variables, args)
    secret = checks.checked_secret(text)
    kind = [kind for kind in kinds if secret.startswith(kind.prefix)][-1]
    new = replace(new, variables=kind.variables, header=kind.header, granted_at=timestamp())
    return replace(new, placeholder=checks.placeholder_for(name, secret)), secret, source


def _aws_grant(name: str, earlier: Grant | None, args: Namespace) -> tuple[Grant, str, str]:
    """Does as `_token_grant`, for a grant that signs with the keys of an AWS profile."""
    for_tokens = ["env", "header", "query", "user", "from_command", "refresh"]
    _refuse(args, for_tokens, "does not go with an AWS profile. For a token, choose another name")
    before = earlier.source if earlier and isinstance(earlier.source, AwsProfile) else None
    profile = args.profile or (before.name if before else os.environ.get("AWS_PROFILE", ""))
    keys = aws_profile.keys_of(profile, _writable())
    kept_region = before.region if before and before.name == profile else ""
    if not (region := args.region or kept_region or keys.region):
        raise CrenelError("the profile has no region. Add one, such as --region eu-west-1")
    domain = f"{checks.checked_region(region)}.amazonaws.com{'.cn' * region.startswith('cn-')}"
    named = args.host or (earlier.host_names if earlier and before and not before.anywhere else [])
    names = named or [f"{service}.{domain}" for service in _AWS_SERVICES]
    hosts = tuple(dict.fromkeys(map(checks.checked_host, names)))
    placeholder, source = checks.placeholder_for(name, ""), AwsProfile(profile, region, not named)
    new = Grant(
        name, hosts, _AWS_VARIABLES, "Authorization", placeholder, timestamp(), None, source
    )
    return new, "", f"the AWS profile {profile}" if profile else "your default AWS credentials"


def _refuse(args: Namespace, options: Sequence[str], why: str) -> None:
    for option in options:
        if getattr(args, option) is not None:
            raise CrenelError(f"--{option.replace('_', '-')} {why}")


def _writable() -> list[Path]:
    """Returns what a run from here could write. No run starts in the home folder, or above it."""
    here = Path.cwd()
    return [] if Path.home().resolve().is_relative_to(here) else writable_folders(Project.at(here))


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


def _with_secret(grant: Grant, variables: list[str], args: Namespace) -> tuple[Grant, str, str]:
    """Finds the secret. Returns the grant as that source changes it, the secret and the source."""
    command = grant.source if isinstance(grant.source, SecretCommand) else None
    if args.from_command is not None:
        command = SecretCommand(parse_command(args.from_command), command and command.refresh)
    elif args.refresh is None and (piped := _piped(variables[0])):
        return replace(grant, source=None), piped, "stdin"
    if command:
        return _from_command(grant, command, args.refresh)
    _refuse(args, ["refresh"], "needs --from-command")
    if grant.name == "github" and github.is_server(github.enterprise_host(grant.host_names)):
        variables = [*github.SERVER_VARIABLES, *variables]
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return grant, value, f"${variable}"
    if grant.name not in BUILT_IN and (login := login_for(grant.hosts[0])):
        user = grant.user if args.user else checks.checked_user(login.user)
        return replace(grant, user=user, for_packages=True), login.secret, login.place
    return grant, _typed(grant.name, variables), "the prompt"


def _from_command(
    grant: Grant, command: SecretCommand, refresh: str | None
) -> tuple[Grant, str, str]:
    if refresh is not None:
        command = command._replace(refresh=parse_duration(refresh))
        if (command.refresh or 0) < 1:
            raise CrenelError("--refresh takes at least 1s")
    with error_context("the command gives no secret"):
        secret = fetch(command, _writable()).value
    if any(secret in word for word in command.words):
        raise CrenelError("the command holds the secret itself. Pipe the secret to stdin instead")
    return replace(grant, source=command), secret, f"the command {Path(command.words[0]).name}"


def _typed(name: str, variables: Sequence[str]) -> str:
    if not can_ask():
        raise CrenelError(f"no secret was given. Pipe it to stdin, or set {variables[0]}")
    try:
        return getpass.getpass(f"Secret for {name} (not shown): ").strip()
    except (EOFError, UnicodeError):
        raise CrenelError("no secret was given") from None


def _piped(variable: str) -> str:
    if not sys.stdin or sys.stdin.isatty():
        return ""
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
    ssh = grant_ssh.stored_grants()
    if args.output == "json":
        for fields in (*map(_fields, stored), *map(grant_ssh.fields, ssh)):
            print_json(fields)
    elif stored or ssh:
        print_table(_HEADER, [*map(_row, stored), *map(grant_ssh.row, ssh)])
    else:
        say("nothing is granted. Try `crenel grant github`")
    return 0


def _kept_in(grant: Grant) -> str:
    if grant.source:
        return "profile" if grant.signs else "command"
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
        "query": grant.query or None,
        "user": grant.user or None,
        "source": grant.source and grant.source._asdict(),
    }


def _row(grant: Grant) -> tuple[str, ...]:
    lists = ",".join(grant.variables), ",".join(grant.host_names)
    return grant.name, _kept_in(grant), grant.granted_at[:10], grant.header, *lists


def configure_revoke(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="as `crenel grants` lists it")


def revoke(args: Namespace) -> int:
    name = checks.checked_name(args.name)
    if store.is_ssh(name):
        return grant_ssh.revoke()
    stored = store.find(name)
    try:
        store.file_of(name).unlink()
    except FileNotFoundError:
        raise CrenelError(f"{name} is not granted. See `crenel grants`") from None
    say(f"{name} is revoked, also for runs in progress. Its service still accepts the secret")
    store.forget_secret(stored, attended=can_ask())
    return 0
