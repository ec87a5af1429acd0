"""Once the record cannot be written, nothing flows. Its size limit stands for a full disk."""

import threading
from contextlib import suppress

import pytest

from crenel.engine.record.events import Fault
from support.proxying import eventually, read_all, read_until

REQUEST = b"GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n"
SHAPES = {
    "response": ("allow_http", b"HTTP/1.1 200 OK\r\n\r\n"),
    "websocket": ("allow_http", b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"),
    "raw": ("allow_tcp", b"raw\r\n\r\n"),
}


def fail_the_record(served):
    def fill():
        served.recorder._appender._max_mb = 0
        served.recorder.event(Fault(msg="one line too many"))
        served.recorder.flush()

    served.call(fill)


@pytest.mark.parametrize("busy", [True, False], ids=["busy", "quiet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_open_stream_is_cut(net, shape, busy):
    (rule, head), ends = SHAPES[shape], []

    def serve(connection):
        read_until(connection)
        ends.append(connection)
        connection.sendall(head)
        read_all(connection)

    origin = net.raw(serve)
    served = net.proxy(f'net {rule} "a.test:{origin.port}"')
    with served.connect("a.test", origin.port) as client:
        client.sendall(REQUEST)
        read_until(client)
        fail_the_record(served)
        if busy:
            with suppress(OSError):
                ends[0].sendall(b"unrecorded")
        with pytest.raises(ConnectionResetError):
            client.recv(1)


def test_a_waiting_request_and_a_new_one_are_told_why(net):
    origin, released = net.origin(), threading.Event()
    origin.routes["/slow"] = lambda _: released.wait(120)
    served = net.proxy(origin)
    with served.start_curl("-w%{http_code}", origin.url("/slow")) as waiting:
        eventually(lambda: origin.requests)
        fail_the_record(served)
        outputs = waiting.communicate()[0], served.curl("-w%{http_code}", origin.url()).stdout
    released.set()
    assert all(b"size limit" in output and output.endswith(b"403") for output in outputs)
    assert len(origin.requests) == 1


@pytest.mark.parametrize("rule", ["allow_http", "allow_tcp"])
def test_a_request_whose_start_cannot_be_written_reaches_no_server(net, rule):
    origin = net.origin()
    served = net.proxy(f'net {rule} "{origin.destination}"')
    served.call(lambda: (served.recorder.flush(), setattr(served.recorder._appender, "_max_mb", 0)))
    served.curl(origin.url())
    assert served.recorder.failure and origin.connections == 0
