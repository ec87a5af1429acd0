"""`crenel audit key` prints the user's public key, and `audit trust` manages other signers'."""

from argparse import ArgumentParser, Namespace

from ...engine.audit import trust
from ...engine.util.errors import CrenelError
from ..messages import say
from ..output import add_output_option, print_json, print_table


def configure_key(parser: ArgumentParser) -> None:
    add_output_option(parser)


def key(args: Namespace) -> int:
    public = trust.own_public_key()
    text, fingerprint = f"ed25519:{public.hex()}", trust.fingerprint(public)
    if args.output == "json":
        print_json({"key": text, "fingerprint": fingerprint})
    else:
        print(text, flush=True)
        say(f"its fingerprint is {fingerprint}")
    return 0


def configure_trust_signer(parser: ArgumentParser) -> None:
    parser.add_argument(
        "key",
        nargs="?",
        metavar="KEY",
        help="a public key, a fingerprint or a file that holds one (default: list the trusted)",
    )
    parser.add_argument("--remove", action="store_true", help="stop trusting KEY")
    add_output_option(parser)


def trust_signer(args: Namespace) -> int:
    if args.remove:
        _remove(args.key)
    elif args.key is not None:
        signer = trust.identify(args.key)
        trust.add(signer)
        say(f"now trusting {signer}")
    elif args.output == "json":
        for signer, reason in trust.trusted().items():
            print_json({"fingerprint": signer, "reason": reason})
    else:
        print_table(("FINGERPRINT", "TRUSTED AS"), trust.trusted().items())
    return 0


def _remove(given: str | None) -> None:
    if given is None:
        raise CrenelError("--remove needs a KEY. `crenel audit trust` lists them")
    signer = trust.identify(given)
    known = signer in trust.trusted()
    trust.remove(signer)
    if reason := trust.trusted().get(signer):
        raise CrenelError(f"{signer} is still trusted ({reason}); this removes only added keys")
    if not known:
        raise CrenelError(f"{signer} was not trusted. `crenel audit trust` lists those that are")
    say(f"no longer trusting {signer}")
