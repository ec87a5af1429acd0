"""When a checkpoint is due that no tool call has asked for."""

from crenel.engine.workspace.schedule import LONGEST_WAIT, SETTLED, TOOL_PATIENCE, Schedule


def test_a_checkpoint_is_due_when_writes_settle_or_have_lasted_long():
    schedule = Schedule()
    schedule.changed({"a"}, 100)
    assert schedule.due(tool_is_open=False) == 100 + SETTLED
    assert schedule.due(tool_is_open=True) == 100 + TOOL_PATIENCE
    schedule.changed({"a"}, 100 + LONGEST_WAIT)
    assert schedule.due(tool_is_open=False) == 100 + LONGEST_WAIT


def test_a_growing_log_takes_few_steps_and_holds_no_other_file_up():
    schedule, taken = Schedule(), 0
    for now in range(3600):
        schedule.changed({"log"}, now)
        if schedule.due(tool_is_open=False) < now + 1:
            schedule.taken({"log"}, now + SETTLED)
            taken += 1
    assert taken < 30
    schedule.changed({"source"}, 3600)
    assert schedule.due(tool_is_open=False) == 3600 + SETTLED
