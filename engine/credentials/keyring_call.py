"""Makes one call to the system's keyring, as a program of its own so that it can time out.

Reads the action, the account and any secret as JSON from stdin, and answers in JSON on stdout.
"""

import json
import sys
from typing import TYPE_CHECKING

import keyring
from keyring.errors import NoKeyringError

if TYPE_CHECKING:
    from .system_keyring import KeyringReply

SERVICE = "crenel"


def call(action: str, account: str, secret: str) -> str | None:
    """Performs the action, and returns what the keyring holds for the account afterwards."""
    if action == "set":
        keyring.set_password(SERVICE, account, secret)
    held = keyring.get_password(SERVICE, account)
    if action == "delete" and held is not None:
        keyring.delete_password(SERVICE, account)
        return None
    return held


if __name__ == "__main__":
    answer: "KeyringReply"
    try:
        answer = {"secret": call(*json.load(sys.stdin))}
    except NoKeyringError:
        answer = {"absent": True}
    except Exception as error:  # Its text may quote the secret.
        answer = {"error": type(error).__name__}
    print(f"\n{json.dumps(answer)}")
