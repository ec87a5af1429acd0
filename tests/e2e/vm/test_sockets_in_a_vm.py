"""The guard of Unix sockets, on the guest's kernel and with the sockets on a share."""
# ruff: noqa: F401

import pytest

from support.unix_sockets import Place
from tests.engine.guest.test_own_sockets import (
    test_a_pair_for_datagrams_keeps_their_bounds,
    test_a_socket_is_reached_by_every_name,
    test_failures_are_the_kernels_and_no_refusals,
    test_what_the_two_ends_see_of_each_other,
)

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def each_sandbox(workspace, backend):
    return Place(workspace, backend)


def test_a_socket_of_the_host_is_dead_in_the_guest(each_sandbox, host_sockets):
    host_sockets.bind("early")
    assert each_sandbox.python('print(dial("early"))') == ["ECONNREFUSED"]
    assert not host_sockets.reached()


def test_no_mount_namespace_can_be_made_or_entered(each_sandbox):
    code = "print(outcome(os.unshare, os.CLONE_NEWUSER | os.CLONE_NEWNS), outcome(os.setns, 0, 0))"
    assert each_sandbox.python(code) == ["EPERM", "EPERM"]
