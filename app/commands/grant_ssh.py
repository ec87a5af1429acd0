"""`crenel grant ssh` lends runs the user's ssh-agent for named hosts, and for signing commits."""

from argparse import Namespace

from ...engine.credentials import store
from ...engine.credentials.ssh import grant as stored
from ...engine.credentials.ssh import wire
from ...engine.credentials.ssh.user_config import UserSshConfig
from ...engine.util.errors import CrenelError
from ..messages import say

_OWN_OPTIONS = ("name", "host", "sign")


def grant(args: Namespace, defaults: Namespace) -> int:
    """Stores the grant. `defaults` holds what each option is when it is not given."""
    for option, default in vars(defaults).items():
        if option not in _OWN_OPTIONS and getattr(args, option) != default:
            raise CrenelError(f"the grant ssh has no secret, so no --{option.replace('_', '-')}")
    earlier = stored.find()
    hosts: list[str] = args.host or [host.given for host in (earlier.hosts if earlier else ())]
    sign: bool = bool(earlier and earlier.signing_key) if args.sign is None else args.sign
    if not hosts and not sign:
        raise CrenelError("say where your keys may log in: crenel grant ssh --host HOST[:PORT]")
    stored.save(new := UserSshConfig(say).grant(hosts, sign=sign))
    lines = [f"ssh is granted: your ssh-agent {new.purpose}, and no key enters a sandbox"]
    for host in new.hosts:
        keys = ", ".join(map(_fingerprint, (*host.keys, *host.authorities)))
        lines.append(f"{host.target} is known by {keys}")
    if new.signing_key:
        lines.append(f"commits are signed with {_fingerprint(new.signing_key)}")
    say("\n".join([*lines, "use it: crenel run --grant ssh -- COMMAND"]))
    return 0


def stored_grants() -> list[stored.SshGrant]:
    """Returns the grant for `crenel grants`, if there is one. Says so if it is damaged."""
    try:
        return [stored.load()] if store.ssh_file().exists() else []
    except CrenelError as error:
        say(str(error))
        return []


def fields(found: stored.SshGrant) -> dict[str, object]:
    return {
        "name": "ssh",
        "kept_in": "ssh-agent",
        "granted_at": found.granted_at,
        "variables": ["SSH_AUTH_SOCK"],
        "hosts": [str(host.target) for host in found.hosts],
        **dict.fromkeys(("header", "placeholder", "query", "user", "source")),
        "signing_key": found.signing_key and _fingerprint(found.signing_key),
    }


def row(found: stored.SshGrant) -> tuple[str, ...]:
    uses = [host.given for host in found.hosts] + ["(signs commits)"] * bool(found.signing_key)
    return "ssh", "ssh-agent", found.granted_at[:10], "-", "SSH_AUTH_SOCK", ",".join(uses)


def revoke() -> int:
    try:
        store.ssh_file().unlink()
    except FileNotFoundError:
        raise CrenelError("ssh is not granted. See `crenel grants`") from None
    say("ssh is revoked, also for runs in progress. A connection that is already open goes on")
    return 0


def _fingerprint(key: str) -> str:
    return wire.fingerprint(wire.key_blob(key))
