"""These test the pure decision: no connection is made."""

import pytest

from crenel.engine.policy.addresses import address_refusal
from support.policies import policy

ALLOWED = policy("net allow_http *:*", "net allow_tcp *:*", "net allow_http a.test")
OPTED_IN = policy("net allow_private a.test")


@pytest.mark.parametrize(
    "address",
    ["93.184.215.14", "2606:2800:21f::1", "::ffff:93.184.215.14", "64:ff9b::93.184.215.14"],
)
def test_public_addresses_pass(address):
    assert address_refusal(ALLOWED, "a.test", 443, address) is None


@pytest.mark.parametrize(
    "address",
    [
        *("10.0.0.5", "172.16.0.1", "192.168.1.1", "100.64.0.1", "198.18.0.9", "fd12::1"),
        *("fec0::1", "::ffff:10.0.0.5", "64:ff9b::10.0.0.5", "2002:a00:5::1"),
    ],
)
def test_private_addresses_need_a_rule_of_their_own(address):
    assert address_refusal(ALLOWED, "a.test", 443, address).endswith('net allow_private "a.test"')
    assert address_refusal(OPTED_IN, "a.test", 443, address) is None
    assert address_refusal(OPTED_IN, "a.test", 81, address).endswith('"a.test:81"')
    assert address_refusal(OPTED_IN, "b.test", 443, address)


@pytest.mark.parametrize(
    ("addresses", "hint"),
    [
        ("127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 ::127.0.0.1", "--add-host"),
        ("64:ff9b::127.0.0.1 2002:7f00:1:: ::ffff:0:127.0.0.1", "--add-host"),
        ("169.254.169.254 100.100.100.200 168.63.129.16 fd00:ec2::254", "metadata"),
        ("64:ff9b::169.254.169.254 ::ffff:169.254.169.254", "metadata"),
        ("169.254.1.1 fe80::1%eth0", "link-local"),
        ("224.0.0.1 255.255.255.255 ff02::1 64:ff9b:1::169.254.169.254", "reserved"),
    ],
)
def test_no_rule_opens_this_machine_or_its_link(addresses, hint):
    for address in addresses.split():
        assert hint in address_refusal(OPTED_IN, "a.test", 443, address), address


def test_a_vpns_stand_in_address_passes_where_a_certificate_proves_the_name():
    assert address_refusal(ALLOWED, "a.test", 443, "198.19.0.9", verified=True) is None
    assert address_refusal(ALLOWED, "198.19.0.9", 443, "198.19.0.9", verified=True)
    assert address_refusal(ALLOWED, "a.test", 443, "10.0.0.5", verified=True)
    assert address_refusal(
        policy("net deny 198.19.0.9"), "a.test", 443, "198.19.0.9", verified=True
    )


def test_a_denied_address_is_not_reached_under_a_name():
    rules = policy("net deny * POST", "net deny 93.184.215.14")
    assert "denied by" in address_refusal(rules, "a.test", 443, "93.184.215.14")
    assert address_refusal(rules, "a.test", 443, "93.184.215.15") is None


def test_a_made_up_address_is_not_dialled_as_a_real_one():
    for address in ("28.18.0.1", "28.19.255.9", "64:ff9b::1c12:100"):
        assert "made up" in address_refusal(ALLOWED, address, 443, address)
    # A run within a run, or a VPN client, gets such an address for a name.
    assert address_refusal(ALLOWED, "a.test", 443, "28.18.1.0") is None
