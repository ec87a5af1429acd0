"""The limit on work, in a thread that gets no signal."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from crenel.engine.util.cpu_limit import OutOfTime, cpu_limit


def test_work_in_another_thread_is_interrupted():
    def work():
        with cpu_limit(0.01):
            for number in range(10**8):
                abs(number)

    with ThreadPoolExecutor() as threads, pytest.raises(OutOfTime):
        threads.submit(work).result()
