"""Calls the system's keyring, with a limit on how long it may take."""

import json
import subprocess
import sys
from typing import Literal, TypedDict

from ..process.spawn import popen_options
from ..util.errors import CrenelError

# Time for a person to unlock the keyring.
ATTENDED_TIMEOUT = 90
# Time for an unlocked keyring to answer on a busy machine.
UNATTENDED_TIMEOUT = 15


class KeyringReply(TypedDict, total=False):
    """Holds the answer of `keyring_call`, in exactly one of its fields."""

    secret: str | None
    absent: bool
    error: str


class NoKeyring(CrenelError):
    """This machine, or this login, has no keyring."""


def ask(
    action: Literal["get", "set", "delete"], account: str, secret: str = "", *, attended: bool
) -> str | None:
    """Performs the action, and returns what the account then holds. Secrets go by pipe only."""
    timeout = ATTENDED_TIMEOUT if attended else UNATTENDED_TIMEOUT
    try:
        output = subprocess.run(
            [sys.executable, "-I", "-m", f"{__package__}.keyring_call"],
            input=json.dumps([action, account, secret]).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=timeout,
            **popen_options(),
        ).stdout
        answer: KeyringReply = json.loads(output.rstrip().rpartition(b"\n")[2])
    except subprocess.TimeoutExpired:
        raise CrenelError(f"the keyring did not answer in {timeout} s, and may be locked") from None
    except ValueError:
        raise CrenelError("the keyring's library gave no answer") from None
    if "absent" in answer:
        raise NoKeyring("no keyring can be reached from here")
    if "error" in answer:
        raise CrenelError(f"the keyring refused ({answer['error']})")
    return answer.get("secret")
