"""Init's tracer on the guest's kernel, which may be ARM's, where a call is restarted otherwise."""
# ruff: noqa: F401

import pytest

from tests.e2e.vm.test_sockets_in_a_vm import each_sandbox
from tests.engine.guest.test_tracer import (
    test_a_debugger_takes_a_process_over,
    test_a_process_is_traced_from_its_handler_to_its_next_program,
    test_a_signal_still_ends_a_call_that_really_waits,
    test_no_call_fails_under_a_storm_of_signals,
)

pytestmark = pytest.mark.timeout(1200)
