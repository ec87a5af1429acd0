"""Tests of every back end, collected again here to run in the VM."""
# ruff: noqa: F401

import pytest

from support.host_git import linked, originals, repository, submodule, upstream, user_config
from tests.app.terminal.test_terminal import (
    test_a_waiting_request_rings_and_names_the_key,
    test_the_command_has_a_terminal_that_follows_the_window,
    test_typing_reaches_the_command_and_the_record,
)
from tests.e2e.clients.test_capture import (
    test_a_bare_address_is_decided_and_recorded,
    test_a_dual_stack_socket_in_a_thread_of_a_hardened_process,
    test_a_local_server_on_the_same_port_is_not_mistaken_for_the_host,
    test_a_published_port_reaches_a_dev_server,
    test_udp_fails_at_once_and_is_recorded,
)
from tests.engine.guest.test_fs_exec_rules import (
    test_a_denied_file_that_comes_later_is_refused,
    test_exec_deny,
    test_mounts_refuse_what_is_denied,
)
from tests.engine.guest.test_processes import (
    test_a_request_names_its_process,
    test_an_exit_code_is_recorded,
    test_execveat_a_thread_and_odd_arguments,
)
from tests.engine.sandbox.relay.test_stream import (
    test_a_cut_answer_to_a_finished_request_does_not_pass_as_whole,
    test_a_cut_upload_does_not_pass_as_whole,
    test_a_reset_is_not_taken_for_a_clean_end,
    test_nothing_leaves_once_a_guard_is_lost,
    test_the_command_can_reach_neither_the_stream_nor_the_relay,
)
from tests.engine.sandbox.test_isolation import (
    test_files_belong_to_the_user_and_crenel_leaves_none,
    test_loopback_is_the_only_interface,
    test_mounts_are_read_only_when_asked,
    test_sockets_that_no_namespace_contains_cannot_be_made,
    test_the_command_cannot_read_or_end_init,
    test_the_command_has_no_capabilities_and_only_its_streams,
    test_the_home_lasts_for_the_project,
)
from tests.engine.sandbox.test_limits import (
    test_a_run_killed_for_memory_says_so,
    test_limits_from_the_config_reach_the_container,
    test_processes_are_limited,
)
from tests.engine.supervisor.test_lifecycle import (
    test_a_run_leaves_six_private_files_that_verify,
    test_stop_ends_a_run_that_ignores_sigterm,
    test_the_summary_gives_the_line_that_allows_each_blocked_host,
)
from tests.engine.supervisor.test_streams import (
    test_a_closed_pipe_gives_sigpipe,
    test_a_trapped_interrupt_is_the_commands_to_handle,
    test_arguments_arrive_unchanged,
    test_binary_input_comes_back_unchanged_and_ends,
    test_exit_code,
    test_stdout_and_stderr_stay_apart,
)
from tests.engine.workspace.checkpoints.test_checkpoints import (
    test_a_short_commands_changes_are_recorded_and_undone,
)
from tests.engine.workspace.git.test_everyday import (
    during_run,
    succeeds,
    test_commit_and_push_with_an_upstream,
    test_commits_pass_both_ways_and_the_users_settings_stay,
    test_history_survives_its_removal_and_undo_brings_back_the_rest,
    url,
)

pytestmark = pytest.mark.timeout(600)
