"""Explains in the exit summary the servers with which the proxy could not agree on TLS.

The client sees only a 502, where outside its own roots, `--insecure` or certificate would count.
"""

import re

from ..policy.rules import Request, Rule, RuleTarget

# More would push the command's own output off the screen.
MOST_HINTS = 3
_ABOUT_TLS = re.compile(r"certificate|\b(?:tlsv|sslv)\d|handshake|unsupported protocol")


class UpstreamFailures:
    def __init__(self) -> None:
        self._lines: dict[str, str] = {}

    def note(self, request: Request, reason: str) -> None:
        if len(self._lines) < MOST_HINTS and _ABOUT_TLS.search(reason):
            rule = Rule("allow_tcp", (RuleTarget(request.host, request.port),)).text
            self._lines[request.destination] = (
                f"{request.destination} failed: {reason}. For a CA of your own, set upstream_ca in "
                f"config.yaml. `{rule}` leaves TLS to the client, and passes it through unread"
            )

    def warnings(self) -> list[str]:
        return [*self._lines.values()]
