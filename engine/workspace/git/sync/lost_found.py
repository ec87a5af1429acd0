"""Finds the commits in a private git directory that was damaged, or removed and made anew."""

import hashlib
import os
from contextlib import suppress

from ..command import Git, GitError, make_skeleton
from ..directory import Directory
from . import refs
from .host_repository import HostRepository, listed_refs, objects_of
from .incoming_checks import Verdicts
from .pair import Memory, Pair
from .reader import alternates
from .staging import StagingRepository
from .state import GitState, Updates

_WORK = ("refs/heads/", "refs/tags/", refs.STASH)


def unsynced_work(
    pair: Pair, memory: Memory, host: HostRepository, objects: StagingRepository
) -> tuple[GitState, Verdicts]:
    """Returns the refs whose values the host has never had, each to be given a new name."""
    own = (item for item in memory.private.values.items() if item[0] not in memory.incoming)
    both = (*own, *host.state.values.items())
    synced = {oid for key, value in both for oid in objects_of(key, value)}
    common = pair.layout.common
    is_reftable = pair.place.names().get("reftable")
    found = _from_tables(pair, host.git(), objects) if is_reftable else _from_files(pair.place)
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
    if any(len(oid) != 2 * hashlib.new(pair.layout.algorithm).digest_size for oid in work.values()):
        raise GitError("the sandbox made it anew with another hash function")
    state = GitState({(common, "ref", name): oid for name, oid in work.items()})
    verdicts = Verdicts(renamed=dict.fromkeys(state.values, "its git directory was not intact"))
    for oid in os.fsdecode(pair.place.read("shallow") or b"").split():
        verdicts.accepted |= {(common, "shallow", oid): ""} if oid.isalnum() else {}
    return state, verdicts


def refs_for(refused: Updates) -> dict[str, str]:
    """Returns a ref for each object that some refs, stash entries and index entries name."""
    return {
        key[2] if key[1] == "ref" and refs.is_shared(key[2]) else f"refs/unnamed/{oid}": oid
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


def _from_tables(pair: Pair, host: Git, objects: StagingRepository) -> dict[str, str]:
    """Has git read a copy of the sandbox's reftable."""
    make_skeleton(copy := pair.folder / "tables", pair.layout.algorithm)
    with (copy / "config").open("a") as config:
        config.write("[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n")
    (copy / "objects/info/alternates").write_bytes(alternates([objects.stage()]))
    tables = pair.place.below("reftable")
    listed = os.fsdecode(tables.read("tables.list") or b"").splitlines()
    if not tables.names().keys() >= set(listed):
        raise GitError("the sandbox's reftable is malformed")
    for name in (*listed, "tables.list"):
        Directory(copy).write(f"reftable/{name}", tables.read(name) or b"")
    return listed_refs(Git(host.program, copy))
