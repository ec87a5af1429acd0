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


def environment(
    base: Mapping[str, str], chosen: Mapping[str, str], run_id: str, home: Path
) -> dict[str, str]:
    proxy = {"HTTP_PROXY": _PROXY, "HTTPS_PROXY": _PROXY, "NO_PROXY": _DIRECT}
    return {
        **base,
        **{name: os.environ[name] for name in _TERMINAL if name in os.environ},
        "HOME": str(home),
        "USER": user_name(),
        "LOGNAME": user_name(),
        "CRENEL_RUN": run_id,
        **proxy,
        **{name.lower(): value for name, value in proxy.items()},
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
