"""Tests of every back end, collected again here to run through the relay."""
# ruff: noqa: F401

from tests.app.terminal.test_job_control import (
    test_a_large_paste_arrives_whole,
    test_a_line_goes_to_a_command_with_piped_input_only_if_it_waits_for_one,
    test_a_prompt_works_while_stdin_and_stdout_carry_data,
    test_ctrl_z_suspends_and_fg_returns_to_the_screen,
)
from tests.app.terminal.test_terminal import (
    test_a_waiting_request_rings_and_names_the_key,
    test_closing_the_terminal_stops_the_run,
    test_the_command_has_a_terminal_that_follows_the_window,
    test_the_terminal_is_restored_after_a_killed_command,
    test_typing_reaches_the_command_and_the_record,
)
from tests.e2e.clients.test_capture import (
    test_500_connections_under_a_low_file_limit,
    test_a_bare_address_is_decided_and_recorded,
    test_a_published_port_reaches_a_dev_server,
    test_udp_fails_at_once_and_is_recorded,
)
from tests.e2e.clients.test_tools import test_git_over_ssh_needs_a_tcp_rule
from tests.e2e.test_known_secrets import test_any_new_file_of_secrets_is_known_before_its_first_use
from tests.engine.credentials.ssh.test_runs import (
    test_git_logs_in_to_the_granted_host_and_to_no_other,
    test_more_clients_than_are_served_at_once_all_get_their_answer,
)
from tests.engine.sandbox.test_isolation import (
    test_files_belong_to_the_user_and_crenel_leaves_none,
    test_loopback_is_the_only_interface,
    test_mounts_are_read_only_when_asked,
    test_the_command_cannot_read_or_end_init,
    test_the_command_has_no_capabilities_and_only_its_streams,
)
from tests.engine.sandbox.test_limits import test_a_run_killed_for_memory_says_so
from tests.engine.supervisor.test_exec import (
    test_a_command_runs_as_the_runs_own_does_and_is_recorded_as_the_users,
    test_a_shell_has_a_terminal_and_jobs_and_its_server_can_be_published,
)
from tests.engine.supervisor.test_lifecycle import (
    test_a_killed_supervisor_leaves_nothing_running,
    test_a_run_leaves_private_files_that_verify,
)
from tests.engine.supervisor.test_streams import (
    test_a_closed_pipe_gives_sigpipe,
    test_a_slow_reader_loses_nothing,
    test_a_trapped_interrupt_is_the_commands_to_handle,
    test_arguments_arrive_unchanged,
    test_background_processes_end_with_the_command,
    test_binary_input_comes_back_unchanged_and_ends,
    test_stdout_and_stderr_stay_apart,
)
from tests.engine.workspace.checkpoints.test_checkpoints import (
    test_a_short_commands_changes_are_recorded_and_undone,
)
from tests.engine.workspace.checkpoints.test_steps import (
    test_each_tool_call_that_changes_something_is_a_step,
)
