"""Whether a dashboard is open."""

from concurrent.futures import ThreadPoolExecutor

from crenel.engine.control.dashboard_lock import any_dashboard, dashboard_open


def test_a_dashboard_counts_until_the_last_has_closed():
    with dashboard_open():
        with dashboard_open():
            assert any_dashboard()
        assert any_dashboard()
    assert not any_dashboard()


def test_runs_that_look_at_once_do_not_take_each_other_for_one():
    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(lambda _: any_dashboard(), range(2000)))
