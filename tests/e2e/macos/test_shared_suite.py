"""Tests of every back end, collected again here to run on the imitation of macOS."""
# ruff: noqa: F401

from tests.app.terminal.test_job_control import (
    test_ctrl_z_suspends_and_fg_returns_to_the_screen,
)
from tests.app.terminal.test_terminal import (
    test_detach_and_attach_again,
    test_the_command_has_a_terminal_that_follows_the_window,
)
from tests.e2e.clients.test_capture import (
    test_500_connections_under_a_low_file_limit,
    test_a_published_port_reaches_a_dev_server,
    test_the_systems_roots_stay_trusted,
)
from tests.e2e.test_main_job import test_one_key_releases_curl_and_the_record_shows_a_changed_byte
from tests.engine.supervisor.test_lifecycle import (
    test_a_detached_run_is_waited_for_by_name,
    test_a_killed_supervisor_leaves_nothing_running,
    test_a_run_leaves_private_files_that_verify,
)
from tests.engine.supervisor.test_streams import (
    test_a_killed_client_takes_the_run_with_it,
    test_binary_input_comes_back_unchanged_and_ends,
)
