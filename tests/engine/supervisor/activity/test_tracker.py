"""A lost connection shows beside a question that waits. The sandbox and its pod are mocks."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from crenel.engine.control import activity
from crenel.engine.guest.protocol import Disconnected, Reconnected
from crenel.engine.supervisor.activity.tracker import ActivityTracker
from crenel.engine.view.overview import overview_of
from crenel.widgets.formatting import run_text

QUESTION = {"id": 1, "kind": "http", "host": "a.test", "port": 443, "state": "waiting"}


@pytest.mark.parametrize("asks_first", [True, False])
async def test_a_question_does_not_hide_a_lost_connection(tmp_path, workspace, asks_first):
    project = SimpleNamespace(folder=workspace, workspace=workspace)
    settings = MagicMock(project=project, notify=None, resumes=None)
    recorder = MagicMock(folder=tmp_path, run_id="1" * 32)
    recorder.redactor.text = str
    tracker = ActivityTracker(settings, recorder, MagicMock(), MagicMock(), list)
    metadata = {"started_at": "2026-01-01T00:00:00.000Z"}
    run = SimpleNamespace(state="running", problem=None, metadata=metadata)

    def shown():
        about = overview_of(run, activity.load(tmp_path))
        return about.state_words, run_text.state(run, about, short=True).words, about.needs_you

    steps = [
        lambda: tracker.asked(QUESTION),
        lambda: tracker.connection_changed(Disconnected(reason="closed")),
    ]
    for step in steps if asks_first else reversed(steps):
        step()
    assert shown() == ("reconnecting, needs approval", "reconnecting, needs approval", True)
    tracker.connection_changed(Reconnected(seconds=1))
    assert shown() == ("waiting for approval", "needs approval", True)
    assert tracker.record["needs"] == 1
    steps[1]()
    tracker.keep_questions(list)
    assert shown() == ("reconnecting", "reconnecting", False)
