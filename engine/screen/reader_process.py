"""Runs a `ScreenReader` as a program, on packets from stdin, until that ends."""

import os
import select
import sys
import time
from math import inf

import orjson

from ..guest.channel import take_frames
from .protocol import HEADER, SIZE, PacketKind, packet
from .reader import ScreenReader

READ_SIZE = 1 << 20


def main() -> None:
    reader, unread, answers = ScreenReader(), bytearray(), sys.stdout.buffer

    def answer(done: bool = False) -> None:
        for each in reader.take():
            is_plain = isinstance(each, bytes)
            answers.write(
                packet(PacketKind.OUTPUT, each)
                if is_plain
                else packet(PacketKind.TEXT, orjson.dumps(each))
            )
        answers.write(packet(PacketKind.DONE) * done)
        answers.flush()

    while True:
        patience = None if reader.due == inf else max(0, reader.due - time.monotonic())
        if not select.select([0], [], [], patience)[0]:
            reader.wait(time.monotonic())
            answer()
            continue
        if not (data := os.read(0, READ_SIZE)):
            break
        unread += data
        for (kind, milliseconds), payload in take_frames(unread, HEADER):
            if kind == PacketKind.RESIZE:
                rows, columns = SIZE.unpack(payload)
                reader.resize(rows, columns, milliseconds / 1000)
            elif kind == PacketKind.PICTURE:
                answers.write(packet(PacketKind.PICTURE, orjson.dumps(reader.picture())))
            else:
                reader.feed(payload, milliseconds / 1000)
                if kind == PacketKind.RECORDED:
                    reader.take()
            answer(done=kind == PacketKind.OUTPUT)
    reader.close()
    answer()


if __name__ == "__main__":
    main()
