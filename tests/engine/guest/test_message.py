"""Messages cross a channel whole, with their descriptors."""

import os
import socket

import pytest

from crenel.engine.guest.channel import Message, MessageChannel, decode, encode
from crenel.engine.guest.protocol import CommandLine, Dialled, ExecRefused, Exited, LaunchCommand


def test_a_message_within_another_keeps_its_class_and_any_text():
    command = CommandLine(program="/bin/\udcff", argv=["a\nb", "="], more=False, cwd="/")
    arrived = decode(encode(ExecRefused(command=command, parent=None, rule=0)))
    assert (type(arrived), type(arrived.command)) == (ExecRefused, CommandLine)
    assert vars(arrived.command) == vars(command)


def test_a_variable_is_never_taken_for_a_message():
    env = {"kind": "Exited", "fds": "3", "@": "Exited"}
    assert decode(encode(LaunchCommand(env=env))).env == env


def test_descriptors_arrive_with_their_own_message():
    ours, theirs = map(MessageChannel, socket.socketpair())
    reader, writer = os.pipe()
    ours.queue(Exited(code=1))
    ours.hand_over(Dialled(fds=[writer]))
    assert theirs.receive().code == 1
    with open(*theirs.receive().fds, "wb") as pipe:
        pipe.write(b"through")
    with open(reader, "rb") as pipe, ours.socket, theirs.socket:
        assert pipe.read() == b"through"


def test_a_name_serves_one_message():
    with pytest.raises(TypeError, match="two messages are named Exited"):
        type("Exited", (Message,), {})
