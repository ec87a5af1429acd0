"""What a killed run leaves on disk can be read by a later Crenel, or else is left as it is."""

import json
import pickle
from pathlib import Path

import pytest

from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace.git import state_file
from crenel.engine.workspace.git.quarantine.guard import SavedGuard
from crenel.engine.workspace.git.sync.state import Key, SavedRepository, SavedWorkspace
from crenel.engine.workspace.private_folder import recover_crashed
from support.guard import Run
from support.private_git import subjects

# If a change to a stored class makes these fail, it needs a new version and a way to read this one.
VERSION_1 = json.loads(Path(__file__).with_name("state-version-1.json").read_text())
SPOILT = {
    "has format 2": lambda content: content.replace(b'"version": 1', b'"version": 2', 1),
    "is damaged": lambda content: content[:-1],
    "in an unknown format": lambda _: pickle.dumps({"version": 1}),
}


def stored(name, folder):
    state, raw = VERSION_1[name]["state"], VERSION_1[name]["raw"]
    content = f"{json.dumps({'version': 1, 'state': state})}\n{raw}".encode()
    (folder / "state").write_bytes(content)
    return content


@pytest.mark.parametrize(
    ("name", "declared"),
    [("workspace", SavedWorkspace), ("repository", SavedRepository), ("guard", SavedGuard)],
)
def test_version_1_is_read_and_written_the_same(tmp_path, name, declared):
    content = stored(name, tmp_path)
    assert state_file.save(tmp_path, state_file.load(tmp_path, declared)) == content


def test_values_get_their_declared_types(tmp_path):
    stored("repository", tmp_path)
    saved, git_dir = state_file.load(tmp_path, SavedRepository), Path("/project/.git")
    [key] = saved.incoming
    assert (type(key), key) == (Key, (git_dir, "ref", "refs/heads/caf\udce9"))
    assert [each.work_tree for each in saved.layout.checkouts] == [git_dir.parent, None]
    assert saved.private.indexes[git_dir].content == b"DIRC"


def test_names_that_are_not_utf_8_survive_a_kill(session, repository):
    session.inside(r"name=$(printf 'caf\351'); git checkout -qb $name; commit one $name")
    session.inside("git commit -q --allow-empty -m two", sync=False)
    session.reopen()
    session.finish()
    assert (subjects(repository), session.events) == (["two", "one", "first"], [])


@pytest.mark.parametrize("file", ["state", "sync/0/state"])
@pytest.mark.parametrize("problem", SPOILT)
def test_work_waits_for_a_crenel_that_can_read_its_state(session, repository, file, problem):
    session.inside("commit one", sync=False)
    content = (path := session.folder / file).read_bytes()
    path.write_bytes(SPOILT[problem](content.removesuffix(b"\n")))
    with pytest.raises(CrenelError, match=f"{problem}.*Nothing was removed"):
        session.reopen()
    path.write_bytes(content)
    session.reopen()
    session.finish()
    assert subjects(repository) == ["one", "first"]


def test_recovery_keeps_the_folder_of_a_run_of_another_version(repository):
    path = Run(repository).folder / "state"
    path.write_bytes(content := SPOILT["has format 2"](path.read_bytes()))
    [message] = recover_crashed(repository)
    assert "still waits in" in message and "has format 2, and this Crenel reads format 1" in message
    assert path.read_bytes() == content
