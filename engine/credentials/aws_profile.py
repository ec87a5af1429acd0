"""Gets the keys of an AWS profile from botocore, in a process of its own so that it can time out.

That process runs this module. Its arguments are the profile, which is empty for the default one,
and the folders that a sandbox can write. It answers in JSON on stdout.
"""

import json
import os
import shlex
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ..model.trusted_exec import TrustedExecutables
from ..util.errors import CrenelError, error_context, extra_advice
from . import secret_command

# These errors of botocore's quote only names. Others may quote a file's line or a program's stderr.
_QUOTABLE = (
    *(
        "ProfileNotFound",
        "PartialCredentialsError",
        "InvalidConfigError",
        "InfiniteLoopConfigError",
    ),
    *("MissingDependencyException", "EndpointConnectionError", "ConfigParseError"),
)


class AwsKeys(NamedTuple):
    key_id: str
    secret: str
    session_token: str
    expires: float | None
    region: str

    def __repr__(self) -> str:
        return "AwsKeys(...)"


def keys_of(profile: str, writable: Sequence[Path], stop: threading.Event | None = None) -> AwsKeys:
    """Returns the profile's keys as they are now. `stop` is as for `secret_command.output_of`."""
    if not find_spec("botocore"):
        raise CrenelError(f"signing for AWS needs botocore. {extra_advice('aws')}")
    trusted = TrustedExecutables(writable)
    # The process would not be given such a variable, and would take the user's other keys.
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        file = os.environ.get(name)
        if file and trusted.traverses_writable(Path(os.path.expanduser(file)).absolute()):
            raise CrenelError(f"a sandbox can write to ${name}. Move it out of the workspace")
    command = [sys.executable, "-I", "-m", __name__, profile, *map(str, writable)]
    output = secret_command.output_of(command, trusted, stop)
    with error_context("botocore gave no answer", ValueError):
        answer = json.loads(output.rpartition("\n")[2])
    if isinstance(answer, str):
        raise CrenelError(answer)
    return AwsKeys(*answer)


def _resolve(profile: str, trusted: TrustedExecutables) -> AwsKeys:
    from botocore.session import Session

    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE"):  # The grant has chosen, and not this shell.
        os.environ.pop(name, None)
    session = Session(profile=profile or None)
    for setting in ("config_file", "credentials_file"):
        file = os.path.expanduser(os.path.expandvars(session.get_config_variable(setting)))
        if trusted.traverses_writable(Path("/", file)):
            raise CrenelError(f"a sandbox can write to {file}, which may name a program to run")
    for command in _processes(session.full_config["profiles"], session.profile or "default"):
        with error_context("the profile's credential_process is refused"):
            secret_command.located(shlex.split(command), trusted)
    if not (found := session.get_credentials()):
        raise CrenelError("AWS has no credentials here. Log in, or name a profile with --profile")
    keys = found.get_frozen_credentials()
    expiry = getattr(found, "_expiry_time", None)  # Nothing public tells it.
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or ""
    return AwsKeys(
        str(keys.access_key),
        str(keys.secret_key),
        keys.token or "",
        expiry and expiry.timestamp(),
        region,
    )


def _processes(profiles: dict[str, dict[str, Any]], name: str) -> Iterator[str]:
    """Yields the `credential_process` of a profile, and of those whose keys assume its role."""
    for _ in profiles:
        settings = profiles.get(name, {})
        if "credential_process" in settings:
            yield settings["credential_process"]
        name = settings.get("source_profile", "")


def _explained(error: Exception, profile: str) -> str:
    kind = type(error).__name__
    if isinstance(error, CrenelError) or kind in _QUOTABLE:
        return str(error)
    if "SSO" in kind or kind == "TokenRetrievalError":
        return (
            f"the SSO login is missing or over. Run: aws sso login --profile {profile or 'default'}"
        )
    code = getattr(error, "response", {}).get("Error", {}).get("Code", kind)
    return f"the profile gave no keys ({code}). To see why, run: aws sts get-caller-identity"


if __name__ == "__main__":
    try:
        result = _resolve(sys.argv[1], TrustedExecutables(map(Path, sys.argv[2:])))
    except Exception as failure:
        result = _explained(failure, sys.argv[1])
    print(f"\n{json.dumps(result)}")
