"""Builds the command's environment. Of the host's variables, only the terminal's pass."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..guest.network import PROXY_PORT
from ..model import guest_paths
from .generated_files import user_name

_TERMINAL = ("TERM", "COLORTERM", "TERM_PROGRAM", "NO_COLOR", "TZ")
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "HEX_CACERTS_PATH",
)
_PROXY = f"http://127.0.0.1:{PROXY_PORT}"
_DIRECT = "localhost,127.0.0.1,127.0.0.0/8,::1,0.0.0.0,crenel"
# An image may name its builder's proxy, which the sandbox cannot reach.
_PROXY_NAMES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def environment(
    base: Mapping[str, str], chosen: Mapping[str, str], run_id: str, home: Path | None
) -> dict[str, str]:
    """Without a `home`, the command has its image's user, and nothing of the host's."""
    users = {name: os.environ[name] for name in _TERMINAL if name in os.environ}
    users |= {"HOME": str(home), "USER": user_name(), "LOGNAME": user_name()}
    return {
        **{name: value for name, value in base.items() if name.lower() not in _PROXY_NAMES},
        **(users if home else {}),
        "CRENEL_RUN": run_id,
        **dict.fromkeys(_BUNDLE_VARIABLES, str(guest_paths.BUNDLE)),
        "NODE_EXTRA_CA_CERTS": str(guest_paths.AUTHORITY),
        # Playwright's build of Firefox reads no policies from /etc.
        "PLAYWRIGHT_FIREFOX_POLICIES_JSON": str(guest_paths.FIREFOX_POLICIES),
        # Firefox's tabs crash when they cannot map root into a user namespace, and the kernel lets
        # only a process with a capability do that. They keep their seccomp filter.
        **({} if os.getuid() else {"MOZ_ASSUME_USER_NS": "0"}),
        "GIT_CONFIG_SYSTEM": str(guest_paths.GITCONFIG),
        **chosen,
    }


def proxy_variables(chosen: Mapping[str, str]) -> dict[str, str]:
    """Returns what the command also gets where init cannot capture its connections.

    Elsewhere they would only do harm: mocks, recorders and many tools act differently with a proxy.
    """
    upper = {"HTTP_PROXY": _PROXY, "HTTPS_PROXY": _PROXY, "NO_PROXY": _DIRECT}
    both = upper | {name.lower(): value for name, value in upper.items()}
    return {name: value for name, value in both.items() if name not in chosen}
