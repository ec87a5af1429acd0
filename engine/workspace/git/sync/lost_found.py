"""Finds the commits in a private git directory that was damaged, or removed and made anew."""

import hashlib
import os
from contextlib import suppress

from ..command import Git, GitError, init_repository
from ..directory import Directory
from . import refs
from .host_repository import HostRepository, listed_refs
from .incoming_checks import Verdicts
from .saved_state import SavedRepository
from .staging import StagingRepository
from .state import GitState, Key, Updates, objects_of

_WORK = ("refs/heads/", "refs/tags/", refs.STASH)


def unsynced_work(
    saved: SavedRepository, host: HostRepository, staging: StagingRepository
) -> tuple[GitState, Verdicts]:
    """Returns the refs whose values the host has never had, each to be given a new name."""
    synced = saved.private.objects(saved.private.values.keys() - saved.incoming)
    synced |= host.state.objects(host.state.values)
    common, private = saved.layout.common, saved.private_dir
    is_reftable = private.names().get("reftable")
    found = _from_tables(saved, host.git(), staging) if is_reftable else _from_files(private)
    new = {
        name: value
        for name, value in found.items()
        if value not in synced and not value.startswith(refs.SYMBOLIC)
    }
    work = {
        name: oid
        for name, oid in new.items()
        if name.startswith(_WORK) and refs.is_valid_name(name)
    }
    if "HEAD" in new and new["HEAD"] not in work.values():
        work["HEAD"] = new["HEAD"]
    digits = 2 * hashlib.new(saved.layout.algorithm).digest_size
    if any(len(oid) != digits for oid in work.values()):
        raise GitError("the sandbox made it anew with another hash function")
    state = GitState({Key(common, "ref", name): oid for name, oid in work.items()})
    verdicts = Verdicts(renamed=dict.fromkeys(state.values, "its git directory was not intact"))
    for oid in os.fsdecode(private.read("shallow") or b"").split():
        verdicts.accepted |= {Key(common, "shallow", oid): ""} if oid.isalnum() else {}
    return state, verdicts


def refs_for(refused: Updates) -> dict[str, str]:
    """Returns a ref for each object that some refs, stash entries and index entries name."""
    return {
        key.name if key.kind == "ref" and refs.is_shared(key.name) else f"refs/unnamed/{oid}": oid
        for key, value in refused.items()
        for oid in objects_of(key, value)
    }


def _from_files(place: Directory) -> dict[str, str]:
    found = {"HEAD": refs.read_one(place, "HEAD") or refs.SYMBOLIC}
    with suppress(OSError):
        found |= refs.parse_packed(place.read("packed-refs"))
    with suppress(OSError):
        found |= refs.read_loose(place)
    return found


def _from_tables(saved: SavedRepository, host: Git, staging: StagingRepository) -> dict[str, str]:
    """Has git read a copy of the sandbox's reftable."""
    init_repository(copy := saved.folder / "tables", saved.layout.algorithm, staging.stage())
    with (copy / "config").open("a") as config:
        config.write("[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n")
    tables = saved.private_dir.below("reftable")
    listed = os.fsdecode(tables.read("tables.list") or b"").splitlines()
    if not tables.names().keys() >= set(listed):
        raise GitError("the sandbox's reftable is malformed")
    for name in (*listed, "tables.list"):
        Directory(copy).write(f"reftable/{name}", tables.read(name) or b"")
    return listed_refs(Git(host.program, copy))
