"""The guard of Unix sockets, in the init that also relays."""
# ruff: noqa: F401

import pytest

from support.unix_sockets import Place
from tests.engine.guest.test_host_sockets import (
    test_sockets_bound_before_and_during_the_run_are_refused,
)
from tests.engine.guest.test_own_sockets import test_a_socket_is_reached_by_every_name


@pytest.fixture
def each_sandbox(workspace, backend):
    return Place(workspace, backend)
