"""A run that an earlier version began crashes no client, and can be stopped."""

import json
import queue
import threading

import pytest

from crenel.engine.control import client, sockets
from crenel.engine.util import paths
from crenel.engine.util.errors import CrenelError

RUN = "ab" * 16


def earlier_supervisor(connections):
    """Refuses that many requests, as one does that finds no `op`. Returns a queue of them."""
    paths.make_private(paths.live_dir(RUN))
    listener, requests = sockets.listen(sockets.control_path(RUN)), queue.Queue()

    def serve():
        with listener:
            for _ in range(connections):
                with listener.accept()[0] as connection, connection.makefile("rb") as lines:
                    requests.put(request := json.loads(lines.readline()))
                    if "op" not in request:
                        connection.sendall(b'{"error":"a malformed request"}\n')

    threading.Thread(target=serve, daemon=True).start()
    return requests


def test_a_request_fails_with_an_error_that_callers_expect(crenel_home):
    earlier_supervisor(connections=1)
    with pytest.raises(CrenelError, match=r"earlier version .* `crenel stop abababab`"):
        client.work(RUN, 0)


def test_a_stop_is_asked_for_again_in_the_earlier_form(crenel_home):
    requests = earlier_supervisor(connections=2)
    client.stop(RUN)
    requests.get(timeout=10)
    assert requests.get(timeout=10) == {"op": "stop"}
