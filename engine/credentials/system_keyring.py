"""Calls the system's keyring, in a process of its own so that the call can time out.

That process runs this module. It reads the action, the account and any secret as JSON from stdin,
and answers in JSON on stdout.
"""

import json
import subprocess
import sys
from typing import Literal, TypedDict

from ..process.spawn import popen_options
from ..util.errors import CrenelError

SERVICE = "crenel"
# Time for a person to unlock the keyring.
ATTENDED_TIMEOUT = 90
# Time for an unlocked keyring to answer on a busy machine.
UNATTENDED_TIMEOUT = 15


class _Reply(TypedDict, total=False):
    """Holds the process's answer, in exactly one of its fields."""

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
            [sys.executable, "-I", "-m", __name__],
            input=json.dumps([action, account, secret]).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=timeout,
            **popen_options(),
        ).stdout
        answer: _Reply = json.loads(output.rstrip().rpartition(b"\n")[2])
    except subprocess.TimeoutExpired:
        raise CrenelError(f"the keyring did not answer in {timeout} s, and may be locked") from None
    except ValueError:
        raise CrenelError("the keyring's library gave no answer") from None
    if "absent" in answer:
        raise NoKeyring("no keyring can be reached from here")
    if "error" in answer:
        raise CrenelError(answer["error"])
    return answer.get("secret")


def _call(action: str, account: str, secret: str) -> _Reply:
    import keyring
    from keyring.errors import InitError, KeyringLocked, NoKeyringError

    try:
        if action == "set":
            keyring.set_password(SERVICE, account, secret)
        held = keyring.get_password(SERVICE, account)
        if action == "delete" and held is not None:
            keyring.delete_password(SERVICE, account)
            held = None
    except NoKeyringError:
        return {"absent": True}
    except KeyringLocked:
        return {"error": "the keyring is locked"}
    except InitError:
        return {"error": "the keyring is not set up, as before a first login to the desktop"}
    except Exception as error:  # Its text may quote the secret.
        return {"error": f"the keyring refused ({type(error).__name__})"}
    return {"secret": held}


if __name__ == "__main__":
    print(f"\n{json.dumps(_call(*json.load(sys.stdin)))}")
