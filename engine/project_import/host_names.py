"""Names the zones after their services, and rewrites the values that name those as hosts."""

import re
from collections.abc import Iterable, Mapping

from ..model.zones import MAIN
from .tree import KeyTree, as_map, as_words, is_map

_HOST_VARIABLE = re.compile(r"(?i)(?:host(?:name)?s?|server|addr(?:ess)?|endpoint)$")
# A host in a URL or a connection string, or before a port.
_HOST = re.compile(
    r"(?i)(?:(?<=@)|(?<=://)|(?<=host=)|(?<=server=))(?>[\w.-]+)"
    r"(?=:[0-9]+\b|[/?;, ]|$)(?![^\s/,;]{0,256}@)"
    r"|(?<![\w./:-])(?>[\w.-]+)(?=:[0-9]+(?:[/,; )]|$))"
)
_PORT = re.compile(":([0-9]{1,5})(?![0-9])")
LOOPBACK = ("localhost", "127.0.0.1")


def zone_names(services: Iterable[str]) -> dict[str, str]:
    """Returns a zone's name for each service. One whose name is fit for a zone keeps it."""
    wanted = {service: _as_label(service) for service in services}
    names = {service: name for service, name in wanted.items() if service == name}
    for service, label in wanted.items():
        name, number = label, 1
        while service not in names and name in names.values():
            name = f"{label}-{(number := number + 1)}"
        names.setdefault(service, name)
    return names


def _as_label(service: str) -> str:
    label = re.sub("[^a-z0-9]+", "-", service.lower())[:50].strip("-")
    is_fit = label[:1].isalpha() and label not in (MAIN, "localhost")
    return label if is_fit else f"zone-{label}".rstrip("-")


class ZoneHosts:
    """Knows every name by which Compose would reach each service that is now a zone."""

    def __init__(self, zones: Mapping[str, str], services: Mapping[str, KeyTree]) -> None:
        self.aliases: dict[str, str] = {}
        """The zone for each name."""
        for service, zone in zones.items():
            self.aliases |= dict.fromkeys(_aliases(services[service]), zone)
        for link in (link for each in services.values() for link in each.get("links", ())):
            service, _, alias = link.partition(":")
            if alias and service in zones:
                self.aliases[alias] = zones[service]
        self.aliases |= zones

    def named_in(self, name: str, text: str) -> list[tuple[str, int | None]]:
        """Returns each zone that a variable names as a host, with the port if it gives one."""
        if _HOST_VARIABLE.search(name) and text in self.aliases:
            return [(self.aliases[text], None)]
        hosts = (host for host in _HOST.finditer(text) if host[0] in self.aliases)
        return [(self.aliases[host[0]], _port_after(host)) for host in hosts]

    def rewritten(self, name: str, text: str, local: Mapping[int, str]) -> str:
        """Returns the value with the zones' names. `local` has the zone at each loopback port."""

        def zone(host: re.Match[str]) -> str:
            if host[0] in LOOPBACK:
                return local.get(_port_after(host) or 0, host[0])
            return self.aliases.get(host[0], host[0])

        if _HOST_VARIABLE.search(name) and text in self.aliases:
            return self.aliases[text]
        return _HOST.sub(zone, text)


def _port_after(host: re.Match[str]) -> int | None:
    found = _PORT.match(host.string, host.end())
    return int(found[1]) if found else None


def _aliases(service: KeyTree) -> list[str]:
    networks = as_map(service["networks"]) if is_map(service.get("networks")) else {}
    listed = (name for each in networks.values() for name in as_words(as_map(each).get("aliases")))
    return [*listed, *(service[key] for key in ("container_name", "hostname") if key in service)]
