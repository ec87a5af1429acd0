"""Keeps an allowed name from leading to this machine, its network or a cloud's metadata."""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, ip_address, ip_network

from ..guest.network import GATEWAY, MASK
from .hosts import is_address, is_localhost
from .policy import Policy
from .rules import Request, Rule, RuleTarget

type IpAddress = IPv4Address | IPv6Address

# The addresses that the sandbox's resolver gives to names.
SYNTHETIC = IPv4Network((GATEWAY, MASK), strict=False)
# Alibaba, Azure, Oracle, AWS and Google, where they serve it outside the link-local range.
_METADATA = frozenset(
    ip_address(text)
    for text in (
        *("169.254.169.254", "100.100.100.200", "168.63.129.16", "192.0.0.192"),
        *("fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254"),
    )
)
# These end in an IPv4 address: mapped, translated, compatible, and NAT64 (RFC 6052).
_IPV4_EMBEDDING = tuple(
    map(ip_network, ("::ffff:0:0/96", "::ffff:0:0:0/96", "::/96", "64:ff9b::/96"))
)
_THIS_NETWORK = ip_network("0.0.0.0/8")
# VPN clients such as Clash and sing-box answer every name with an address of this range.
_VPN_STAND_INS = ip_network("198.18.0.0/15")


def address_refusal(
    policy: Policy, host: str, port: int, address: str, *, verified: bool = False
) -> str | None:
    """Returns why `host` may not be reached at its resolved address and what to do, or None.

    Not for names given by `--add-host`, whose address the user chose. `verified` says that the
    server gets no request until it has shown a certificate for `host`.
    """
    real = _unwrapped(ip_address(address.partition("%")[0]))
    subject = f"{address} is" if host == address else f"{host} resolves to {address}, which is"
    for rule in policy.covering(Request(str(real), port, "tcp")):
        if rule.action == "deny" and not rule.reads_requests:
            return f"{subject} denied by {rule.text}"
    if real.is_loopback or real in _THIS_NETWORK:
        return (
            f"{subject} this machine's loopback. To reach a server there, give it a name of its "
            f"own: --add-host NAME:127.0.0.1 --allow NAME:{port}"
        )
    if real in SYNTHETIC and is_address(host):
        return f"{subject} made up by Crenel for a name, perhaps in an earlier run. Use the name"
    if kind := _never_reached(real):
        return f"{subject} {kind}. No rule opens that"
    if _is_public(real) or _opted_in(policy, host, port):
        return None
    if verified and real in _VPN_STAND_INS and not is_address(host):
        return None
    rule = Rule("allow_private", (RuleTarget.of(Request(host, port)),))
    return f"{subject} a private address. If you expect that, as on a VPN, add: {rule.text}"


def certain_refusal(policy: Policy, request: Request) -> str | None:
    """Returns what `address_refusal` will say, as far as that is known without a look-up."""
    address = "127.0.0.1" if is_localhost(request.host) else request.host
    if not is_address(address):
        return None
    return address_refusal(policy, request.host, request.port, address)


def _unwrapped(address: IpAddress) -> IpAddress:
    """Returns the IPv4 address at which packets to an IPv6 one end up, or else the address."""
    if isinstance(address, IPv4Address) or address.is_loopback:
        return address
    if any(address in network for network in _IPV4_EMBEDDING):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address


def _never_reached(address: IpAddress) -> str | None:
    if address in _METADATA:
        return "a cloud's metadata service"
    if address.is_link_local:
        return "a link-local address"
    if address.is_multicast or address.is_reserved:
        return "a reserved address"
    return None


def _is_public(address: IpAddress) -> bool:
    return address.is_global and not (isinstance(address, IPv6Address) and address.is_site_local)


def _opted_in(policy: Policy, host: str, port: int) -> bool:
    rules = policy.covering(Request(host, port, "tcp"))
    return any(rule.action == "allow_private" for rule in rules)
