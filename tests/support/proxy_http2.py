"""A small HTTP/2 server and client on blocking sockets, which obey flow control."""

import h2.config
import h2.connection
import h2.events

from support.origins import BLOCK


class Http2End:
    def __init__(self, connection, client_side):
        self.connection = connection
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side))
        self.h2.initiate_connection()
        self.flush()

    def flush(self):
        self.connection.sendall(self.h2.data_to_send())

    def read(self):
        self.flush()
        if not (data := self.connection.recv(1 << 18)):
            raise ConnectionError("closed")
        return self.h2.receive_data(data)

    def get(self, authority, path):
        stream = self.h2.get_next_available_stream_id()
        head = {":method": "GET", ":scheme": "https", ":authority": authority, ":path": path}
        self.h2.send_headers(stream, list(head.items()), end_stream=True)
        return stream


def serve_http2(connection):
    """/bytes/N sends N bytes and no length, /reset breaks off, /goaway says so first, and any
    other path answers with the size of the request's body."""
    end = Http2End(connection, client_side=False)
    paths, sizes, owed = {}, {}, {}
    while True:
        for event in end.read():
            if isinstance(event, h2.events.RequestReceived):
                paths[event.stream_id] = dict(event.headers)[b":path"].decode()
                sizes[event.stream_id] = 0
            elif isinstance(event, h2.events.DataReceived):
                sizes[event.stream_id] += len(event.data)
                end.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamReset):
                owed.pop(event.stream_id, None)
            elif isinstance(event, h2.events.StreamEnded):
                _respond(end, event.stream_id, paths[event.stream_id], sizes[event.stream_id], owed)
        _pay(end, owed)


def _respond(end, stream, path, size, owed):
    if path == "/goaway":
        end.connection.sendall(b"\0\0\x08\x07\0\0\0\0\0" + stream.to_bytes(4) + bytes(4))
    end.h2.send_headers(stream, [(":status", "200")])
    if path.startswith("/bytes/"):
        owed[stream] = int(path.removeprefix("/bytes/"))
        return
    end.h2.send_data(stream, b"")
    end.h2.send_data(stream, b"got %d" % size, end_stream=path != "/reset")
    if path == "/reset":
        end.h2.reset_stream(stream, 2)


def _pay(end, owed):
    for stream in list(owed):
        while size := min(
            owed[stream], end.h2.local_flow_control_window(stream), end.h2.max_outbound_frame_size
        ):
            end.h2.send_data(stream, BLOCK[:size])
            owed[stream] -= size
            end.flush()
        if not owed[stream]:
            del owed[stream]
            end.h2.end_stream(stream)
