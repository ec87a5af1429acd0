"""When the loop polls for a reply. The clock, the loop and the machine's load are mocks."""

from types import SimpleNamespace

import pytest

from crenel.engine.proxy import busy_polling
from crenel.engine.proxy.busy_polling import WINDOW, BusyPoller, ReplyTimer

QUICK, SLOW = WINDOW / 4, WINDOW * 20


@pytest.fixture
def link(monkeypatch):
    def polls_after(seconds, from_server):
        """Forwards a message after a pause, and returns whether the loop then polls."""
        state.now += seconds
        if turns:
            turns.pop()()
        timer.forwarded(from_server)
        assert len(turns) <= 1
        return bool(turns)

    state = SimpleNamespace(now=1.0, has_core=True, turns=(turns := []), polls_after=polls_after)
    loop, timer = SimpleNamespace(call_soon=turns.append), ReplyTimer(BusyPoller())
    monkeypatch.setattr(busy_polling, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(busy_polling, "asyncio", SimpleNamespace(get_running_loop=lambda: loop))
    monkeypatch.setattr(busy_polling, "_has_spare_core", lambda: state.has_core)
    return state


def test_it_polls_only_for_the_end_that_replies_quickly_and_then_sleeps(link):
    assert not link.polls_after(SLOW, from_server=False)
    assert not link.polls_after(QUICK, from_server=True)
    assert link.polls_after(SLOW, from_server=False)
    link.now += SLOW
    link.turns.pop()()
    assert not link.turns
    assert not link.polls_after(0, from_server=True)
    assert not link.polls_after(SLOW, from_server=False)


def test_it_does_not_poll_without_a_spare_core(link):
    link.has_core = False
    assert not any(link.polls_after(QUICK, from_server=bool(turn % 2)) for turn in range(8))
    link.has_core = True
    link.polls_after(SLOW, from_server=False)
    assert link.polls_after(QUICK, from_server=True)
