"""A push loses nothing that the command writes, whenever in the push that happens."""

import pytest

from crenel.engine.guest.transfer.wire import CONFLICT
from crenel.engine.workspace.transfer.client import Tree
from support.transfer import write

# Plays the command in the server, just before each of its first few renames.
WRITES_BEFORE_RENAMES = """
import os
from guest import syscalls
writes = {!r}
def racing(rename):
    def call(*arguments, **options):
        if writes:
            with open(sys.argv[1] + "/trees/work/file", "a") as file:
                file.write(writes.pop(0))
        return rename(*arguments, **options)
    return call
syscalls.call, os.rename = racing(syscalls.call), racing(os.rename)
"""

CHANGES = {
    "replace": lambda path: path.write_text("host"),
    "remove": lambda path: path.unlink(),
    "link": lambda path: (path.unlink(), path.symlink_to("elsewhere")),
    "folder": lambda path: (path.unlink(), path.mkdir()),
}


def contents(folder):
    return {path.name.partition("-")[0]: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("change", [*CHANGES, "create"])
def test_a_write_between_the_check_and_the_rename_stays(replicate, change):
    pair = replicate(WRITES_BEFORE_RENAMES.format(["late"]))
    write(pair.host, {} if change == "create" else {"file": "old "})
    pair.send()
    CHANGES.get(change, CHANGES["replace"])(pair.host / "file")
    assert pair.client.push([pair.host]).skipped == [(pair.host / "file", CONFLICT)]
    pair.pull()
    pair.assert_equal()
    assert contents(pair.host) == {"file": "late" if change == "create" else "old late"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("replace", {"file": "old 1", "file.conflict": "host2"}),
        ("remove", {"file": "2", "file.conflict": "old 1"}),
    ],
)
def test_a_second_write_while_the_file_is_away_is_kept_beside_it(replicate, change, expected):
    pair = replicate(WRITES_BEFORE_RENAMES.format(["1", "2"]))
    write(pair.host, {"file": "old "})
    pair.send()
    CHANGES[change](pair.host / "file")
    pair.client.push([pair.host])
    pair.pull()
    assert contents(pair.host) == expected


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_is_open_for_writing_stays_and_one_that_is_read_does_not(pair, change):
    write(pair.host, {"written": "old ", "read": "old"})
    pair.send()
    for name in ("written", "read"):
        CHANGES[change](pair.host / name)
    with open(pair.guest / "written", "a") as file, open(pair.guest / "read"):
        skipped = pair.client.push([pair.host]).skipped
        file.write("late")
    assert [path.name for path, _ in skipped] == ["written"]
    assert pair.pull() == ["written"]
    assert (pair.host / "written").read_text() == "old late"


def test_a_mounted_file_is_not_written_while_the_command_has_it_open(pair):
    write(pair.host, {"one": "old "})
    pair.client.send([Tree(pair.host / "one", "m/1", True)])
    write(pair.host, {"one": "host's"})
    with open(pair.volume / "m/1", "a") as file:
        assert pair.client.push([pair.host / "one"]).skipped
        file.write("late")
    pair.pull()
    assert (pair.host / "one").read_text() == "old late"
