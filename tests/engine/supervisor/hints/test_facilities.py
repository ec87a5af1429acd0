"""A failure that names a closed facility is explained, and an ordinary one is not."""

import os

import pytest

from crenel.engine.supervisor.hints.facilities import explain


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("Error: Can't open display: (null)", "your screen"),
        ("bwrap: No permissions to create a new namespace", "mount namespace"),
        ("io_uring_queue_init: Function not implemented", "io_uring is closed"),
        ("Failed to connect to bus: No such file or directory", "D-Bus or systemd"),
        ("bash: kill: (4242) - No such process", "only its own processes"),
    ],
)
def test_a_closed_facility_is_explained(text, hint):
    (line,) = explain(text)
    assert hint in line


def test_an_ordinary_failure_gets_no_hint():
    text = "FAILED during test_busy: 'x' is not a namespace; random /dev/null, net skill"
    assert explain(text) == explain("1:name=systemd:/\n0::/") == []


@pytest.mark.skipif(not os.access("/dev/fuse", os.R_OK), reason="needs /dev/fuse")
def test_a_device_is_named():
    (line,) = explain("fuse: device not found")
    assert "such as /dev/fuse" in line
