"""Writes a sandbox's safe changes to the host: objects first, and then what names them."""

import hashlib
import os
from contextlib import suppress
from itertools import islice

from ....util.text import first_few
from ...checkpoints.changes import GitChange
from ..command import Git, GitError, init_repository
from ..directory import Directory
from . import operations, refs
from .host_repository import listed_refs
from .incoming_checks import IncomingChecks, Verdicts, rescue_name
from .repository_sync import RepositorySync
from .state import GitState, Key, Updates, in_order, is_shared, objects_of, select

# How many of the host's refs mark where its history need not be walked.
_KNOWN_LIMIT = 256
# After a failure, this many more transfers may be spent on finding the objects to blame.
_RETRY_LIMIT = 64
# The refs that are brought back from a private directory that is no longer intact.
_WORK = ("refs/heads/", "refs/tags/", refs.STASH)


def judge(sync: RepositorySync, incoming: set[Key], is_final: bool) -> Verdicts:
    """Reads from the host what the checks need to know, and returns their verdicts."""
    saved, host = sync.saved, sync.host
    shown = {checkout.git_dir for checkout in saved.layout.shown}
    shown -= sync.private.missing - saved.own_worktrees
    in_use = {name for git_dir, name in host.branches_in_use() if git_dir not in shown}
    has_settings = any(key.kind == "config" for key in saved.incoming)
    remotes = host.remotes_with_address() - saved.added if has_settings else set[str]()
    sides = saved.layout, host.state, sync.private.state
    return IncomingChecks(*sides, saved.outgoing, in_use, remotes, is_final).judge(incoming)


class IncomingBatch:
    """Writes one batch of changes. If `Busy` stops it, a new batch does the rest."""

    def __init__(self, sync: RepositorySync, private: GitState, verdicts: Verdicts) -> None:
        self.sync, self.host, self.staging = sync, sync.host, sync.staging
        self.private, self.verdicts = private, verdicts
        self.failed: dict[Key, str] = {}
        """The keys whose objects did not pass, and why."""
        self.dangling: set[Key] = set()
        """The keys that name an object which nobody has."""
        self._found: dict[str, tuple[str, str]] = {}
        self._retries = _RETRY_LIMIT

    def run(self) -> None:
        """Writes the batch. It also keeps the sync's `unnamed` commits, to which no ref leads."""
        saved, unnamed = self.sync.saved, self.sync.unnamed
        messages = self.sync.private.reflog_messages(self.verdicts.accepted)
        updates, verdicts, host = dict(self.verdicts.accepted), self.verdicts, self.host.state
        displaced = {key: self.private.get(key) for key in (*verdicts.overruled, *verdicts.renamed)}
        texts = ((key.name, text) for key, text in updates.items() if key.kind == "operation")
        optional = unnamed.union(*(operations.objects_named(n, text) for n, text in texts if text))
        needs = {key: objects_of(key, value) for key, value in (updates | displaced).items()}
        replaced = host.objects(filter(_survives_gc, updates))
        lasting = (key for key in (*needs, *host.values) if key.kind == "ref" and _survives_gc(key))
        known = host.objects(islice(filter(host.get, lasting), _KNOWN_LIMIT))
        if any(needs.values()) or optional or replaced or any(k.kind == "shallow" for k in updates):
            self.staging.stage()
            self.staging.transfer_lfs()
            self._found = self.staging.git.look_up(optional.union(known, replaced, *needs.values()))
            self._transfer_needed(updates, needs, optional, known & self._found.keys())
        for key in (*self.failed, *self.dangling):
            updates.pop(key, None)
            displaced.pop(key, None)
        rescued = self._rescue(displaced, updates)
        self._hold_unborn_heads(updates)
        spare = {oid for key in displaced if key.kind != "ref" for oid in needs[key]}
        named_now = {oid for key, value in updates.items() for oid in objects_of(key, value)}
        losing = ((replaced | spare | unnamed) - named_now) & self._found.keys()
        kept = {oid: self._found[oid][1] for oid in losing}
        if updates or kept:
            self._write(in_order(updates, self.private, host), messages, kept)
        unnamed.clear()
        saved.rescues |= rescued
        saved.outgoing |= verdicts.overruled.keys()
        self.sync.failed |= {key: (self.private.get(key), why) for key, why in self.failed.items()}
        self._report(displaced, rescued)

    def _write(self, updates: Updates, messages: dict[Key, str], kept: dict[str, str]) -> None:
        """Writes to the host, and notes each key that is written, even if a later one fails."""
        saved, written = self.sync.saved, list[Key]()
        before = {key: self.host.state.get(key) for key in updates}
        try:
            self.host.apply(updates, self.private, messages, kept, written)
        finally:
            home = saved.layout.shown[0].git_dir if saved.layout.shown else None
            for key in written:
                git_dir = home if home and is_shared(key.kind, key.name) else key.git_dir
                if key.kind != "shallow" and before[key] != updates[key]:
                    change = GitChange(str(git_dir), key.kind, key.name, before[key], updates[key])
                    self.sync.changes.append(change)
            saved.incoming -= set(written) - self.verdicts.held
            saved.outgoing.update(key for key in written if key not in self.verdicts.accepted)
            saved.added.update(key.section for key in written if key.kind == "config")

    def _report(self, displaced: Updates, rescued: dict[Key, Key]) -> None:
        """Tells the user which of the sandbox's changes gave way to the host's, or stay behind."""
        verdicts, warn = self.verdicts, self.sync.warn
        for key, rescue in rescued.items():
            reason = (verdicts.overruled | verdicts.renamed)[key]
            old, new = refs.short(key.name), refs.short(rescue.name)
            warn(f"the sandbox's {old} is kept as {new}: {reason}")
        for key, value in displaced.items():
            if key.kind == "ref" and value is None and key.name.startswith("refs/heads/"):
                warn(f"{refs.short(key.name)} was not deleted: {verdicts.overruled[key]}")
        if paths := [key.name for key in displaced if key.kind == "index"]:
            warn(f"both sides staged {first_few(paths, 1)}; yours is in the index")
        for warning in verdicts.warnings:
            warn(warning)
        for key in sorted(self.dangling)[:3]:
            warn(f"{key.name} stays in the sandbox: it names no object of the right type")
        for key, why in self.failed.items():
            warn(f"{refs.short(key.name)} has not come back: {why}")

    def _transfer_needed(
        self, updates: Updates, needs: dict[Key, list[str]], optional: set[str], known: set[str]
    ) -> None:
        """Gives the host the objects that the keys need, and notes the keys that lack some."""
        tips: set[str] = set()
        for key, oids in needs.items():
            is_branch = (
                key.kind == "stash" or key.name == "HEAD" or key.name.startswith("refs/heads/")
            )
            wanted = "blob" if key.kind == "index" else "commit" if is_branch else None
            for oid in oids:
                found, kind = self._found.get(oid, ("", ""))
                if found == oid and wanted in (None, kind):
                    tips.add(oid)
                elif found or not (key.kind == "index" and self.host.layout.is_partial):
                    self.dangling.add(key)
        tips.update(self._found[name][0] for name in optional if name in self._found)
        deeper = self._settle_shallow(updates)
        if deeper:  # The host's refs are then no sign that it has what they lead to.
            try:
                self.staging.transfer(deeper, set())
            except GitError:
                for key, value in [*updates.items()]:
                    if key.kind == "shallow" and value is None:
                        del updates[key]
                self._settle_shallow(updates)
        bad = self._transfer(sorted(tips), known)
        for key, oids in needs.items():
            reason = next(filter(None, map(bad.get, oids)), None)
            if reason and _survives_gc(key):
                self.failed[key] = reason
            elif reason:
                self.dangling.add(key)
        self._found = {name: found for name, found in self._found.items() if found[0] not in bad}

    def _settle_shallow(self, updates: Updates) -> set[str]:
        """Lets history end only where it must. Returns the commits at which it now goes on."""
        common = self.host.layout.common
        changes = select(updates, "shallow", common)
        parents = self.staging.parents(changes)
        present = self.staging.git.look_up({oid for each in parents.values() for oid in each})
        deeper: set[str] = set()
        for oid, value in changes.items():
            is_complete = present.keys() >= set(parents.get(oid, ()))
            if oid not in parents or is_complete == (value is not None):
                del updates[Key(common, "shallow", oid)]
            elif value is None:
                deeper.update(parents[oid])
        self.staging.set_shallow(self.host.state.merged(common, "shallow", updates))
        return deeper

    def _transfer(self, tips: list[str], known: set[str]) -> dict[str, str]:
        """Transfers what the tips lead to. Returns those that did not pass, with git's reason."""
        try:
            self.staging.transfer(set(tips), known)
        except GitError as error:
            if len(tips) == 1 or self._retries <= 0:
                return dict.fromkeys(tips, str(error))
            self._retries -= 2
            half = len(tips) // 2
            return self._transfer(tips[:half], known) | self._transfer(tips[half:], known)
        return {}

    def _rescue(self, displaced: Updates, updates: Updates) -> dict[Key, Key]:
        """Adds a ref for each commit or tag that would otherwise be lost with its name."""
        host, rescued = self.host.state, dict[Key, Key]()
        for key, value in displaced.items():
            is_work = key.name == "HEAD" or refs.is_shared(key.name)
            if key.kind != "ref" or value not in self._found or not is_work:
                continue
            if key.name.startswith("refs/remotes/") and key not in self.verdicts.renamed:
                continue
            kind, theirs = self._found[value][1], objects_of(key, host.get(key))
            if kind == "commit" and theirs and self.staging.is_ancestor(value, theirs[0]):
                continue
            rescue = self.sync.saved.rescues.get(key)
            earlier = objects_of(rescue, host.get(rescue)) if rescue else []
            in_use = {name for _, name in self.host.branches_in_use()}
            if not (
                rescue
                and earlier
                and rescue.name not in in_use
                and self.staging.is_ancestor(earlier[0], value)
            ):
                rescue = rescue_name(key.name, kind, host, self.host.layout.common, updates)
            updates[rescue] = value
            rescued[key] = rescue
        return rescued

    def _hold_unborn_heads(self, updates: Updates) -> None:
        """Keeps `HEAD` from following a branch that did not come back."""
        for key, value in list(updates.items()):
            if key.kind == "ref" and key.name == "HEAD" and (target := refs.target(value)):
                branch = Key(self.host.layout.common, "ref", target)
                on_host = updates.get(branch, self.host.state.get(branch))
                if self.private.get(branch) and not on_host:
                    del updates[key]
                    self.verdicts.held.add(key)


def _survives_gc(key: Key) -> bool:
    """Tells whether `git gc` spares what the key names, as it does not for `ORIG_HEAD`."""
    return key.kind != "ref" or key.name not in refs.PSEUDO_REFS


def bring_back_lost_commits(sync: RepositorySync) -> None:
    """Brings back under new names the refs of a private directory that is no longer intact."""
    saved, host = sync.saved, sync.host
    host.state = host.read()
    synced = saved.private.objects(saved.private.values.keys() - saved.incoming)
    synced |= host.state.objects(host.state.values)
    common, private = saved.layout.common, saved.private_dir
    found = _from_tables(sync) if private.names().get("reftable") else _from_files(private)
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
    if work:
        IncomingBatch(sync, state, verdicts).run()


def _from_files(place: Directory) -> dict[str, str]:
    found = {"HEAD": refs.read_one(place, "HEAD") or refs.SYMBOLIC}
    with suppress(OSError):
        found |= refs.parse_packed(place.read("packed-refs"))
    with suppress(OSError):
        found |= refs.read_loose(place)
    return found


def _from_tables(sync: RepositorySync) -> dict[str, str]:
    """Has git read a copy of the sandbox's reftable."""
    copy = sync.saved.folder / "tables"
    init_repository(copy, sync.layout.algorithm, sync.staging.stage())
    with (copy / "config").open("a") as config:
        config.write("[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n")
    tables = sync.saved.private_dir.below("reftable")
    listed = os.fsdecode(tables.read("tables.list") or b"").splitlines()
    if not tables.names().keys() >= set(listed):
        raise GitError("the sandbox's reftable is malformed")
    for name in (*listed, "tables.list"):
        Directory(copy).write(f"reftable/{name}", tables.read(name) or b"")
    return listed_refs(Git(sync.staging.git.program, copy))
