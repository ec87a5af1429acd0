"""Delivers a sandbox's accepted changes to the host: objects first, and then what names them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from ...checkpoints.changes import GitChange
from ..command import GitError
from . import operations, refs
from .host_repository import HostRepository, objects_of
from .incoming_checks import Verdicts, rescue_name
from .reader import RepositoryReader
from .staging import StagingRepository
from .state import GitState, Key, Updates, in_order, is_shared, select

# How many of the host's refs mark where its history need not be walked.
_KNOWN_LIMIT = 256
# After a failure, this many more transfers may be spent on finding the objects to blame.
_RETRY_LIMIT = 64
_LOG_TAIL = 4096


@dataclass
class IncomingBatch:
    """One batch of changes. `run` may be stopped by `Busy`, and then a new batch does the rest."""

    host: HostRepository
    private: GitState
    objects: StagingRepository
    verdicts: Verdicts
    rescues: dict[Key, Key]
    """For each ref that could not keep its name, the ref that holds the sandbox's commits."""
    warn: Callable[[str], None]
    failed: dict[Key, str] = field(default_factory=dict[Key, str])
    """The keys whose objects did not pass, and why."""
    dangling: set[Key] = field(default_factory=set[Key])
    """The keys that name an object which nobody has."""
    changes: list[GitChange] = field(default_factory=list[GitChange])
    written: list[Key] = field(default_factory=list[Key])
    _found: dict[str, tuple[str, str]] = field(default_factory=dict[str, tuple[str, str]])
    _retries: int = _RETRY_LIMIT

    def run(self, messages: dict[Key, str], unnamed: set[str]) -> None:
        """`unnamed` are commits that no ref leads to, and that the user may still want."""
        updates, verdicts, host = dict(self.verdicts.accepted), self.verdicts, self.host.state
        displaced = {key: self.private.get(key) for key in (*verdicts.overruled, *verdicts.renamed)}
        named = [
            operations.objects_named(k[2], v)
            for k, v in updates.items()
            if k[1] == "operation" and v
        ]
        optional = unnamed.union(*named)
        needs = {key: objects_of(key, value) for key, value in (updates | displaced).items()}
        replaced = {
            oid for key in filter(_is_firm, updates) for oid in objects_of(key, host.get(key))
        }
        firm = (key for key in (*needs, *host.values) if key[1] == "ref" and _is_firm(key))
        known = {
            oid
            for key in islice(filter(host.get, firm), _KNOWN_LIMIT)
            for oid in objects_of(key, host.get(key))
        }
        if any(needs.values()) or optional or replaced or any(k[1] == "shallow" for k in updates):
            self.objects.stage()
            self.objects.transfer_lfs()
            self._found = self.objects.look_up(optional.union(known, replaced, *needs.values()))
            self._bring(updates, needs, optional, known & self._found.keys())
        for key in (*self.failed, *self.dangling):
            updates.pop(key, None)
            displaced.pop(key, None)
        rescued = self._rescue(displaced, updates)
        self._hold_unborn_heads(updates)
        spare = {oid for key in displaced if key[1] != "ref" for oid in needs[key]}
        named_now = {oid for key, value in updates.items() for oid in objects_of(key, value)}
        losing = ((replaced | spare | unnamed) - named_now) & self._found.keys()
        kept = {oid: self._found[oid][1] for oid in losing}
        before = {key: host.get(key) for key in updates}
        try:
            if updates or kept:
                ordered = in_order(updates, self.private, host)
                self.host.apply(ordered, self.private, messages, kept, self.written)
        finally:
            home = self.host.layout.shown[0].git_dir if self.host.layout.shown else None
            for key in self.written:
                git_dir = home if home and is_shared(*key[1:]) else key[0]
                if key[1] != "shallow" and before[key] != updates[key]:
                    self.changes.append(
                        GitChange(str(git_dir), *key[1:], before[key], updates[key])
                    )
        for key, rescue in rescued.items():
            self.rescues[key] = rescue
            reason = (verdicts.overruled | verdicts.renamed)[key]
            self.warn(
                f"the sandbox's {refs.short(key[2])} is kept as {refs.short(rescue[2])}: {reason}"
            )
        for key, value in displaced.items():
            if key[1] == "ref" and value is None and key[2].startswith("refs/heads/"):
                self.warn(f"{refs.short(key[2])} was not deleted: {verdicts.overruled[key]}")
        if paths := [key[2] for key in displaced if key[1] == "index"]:
            more = f" and {len(paths) - 1} more" if paths[1:] else ""
            self.warn(f"both sides staged {paths[0]}{more}; yours is in the index")

    def _bring(
        self, updates: Updates, needs: dict[Key, list[str]], optional: set[str], known: set[str]
    ) -> None:
        tips: set[str] = set()
        for key, oids in needs.items():
            is_branch = key[1] == "stash" or key[2] == "HEAD" or key[2].startswith("refs/heads/")
            wanted = "blob" if key[1] == "index" else "commit" if is_branch else None
            for oid in oids:
                found, kind = self._found.get(oid, ("", ""))
                if found == oid and wanted in (None, kind):
                    tips.add(oid)
                elif found or not (key[1] == "index" and self.host.layout.is_partial):
                    self.dangling.add(key)
        tips.update(self._found[name][0] for name in optional if name in self._found)
        deeper = self._settle_shallow(updates)
        if deeper:  # The host's refs are then no sign that it has what they lead to.
            try:
                self.objects.transfer(deeper, set())
            except GitError:
                for key in [key for key in updates if key[1] == "shallow" and updates[key] is None]:
                    del updates[key]
                self._settle_shallow(updates)
        bad = self._transfer(sorted(tips), known)
        for key, oids in needs.items():
            reason = next(filter(None, map(bad.get, oids)), None)
            if reason and _is_firm(key):
                self.failed[key] = reason
            elif reason:
                self.dangling.add(key)
        self._found = {name: found for name, found in self._found.items() if found[0] not in bad}

    def _settle_shallow(self, updates: Updates) -> set[str]:
        """Lets history end only where it must. Returns the commits at which it now goes on."""
        common = self.host.layout.common
        changes = select(updates, "shallow", common)
        parents = self.objects.parents(changes)
        present = self.objects.look_up({oid for each in parents.values() for oid in each})
        deeper: set[str] = set()
        for oid, value in changes.items():
            is_complete = present.keys() >= set(parents.get(oid, ()))
            if oid not in parents or is_complete == (value is not None):
                del updates[common, "shallow", oid]
            elif value is None:
                deeper.update(parents[oid])
        merged = self.host.state.of_kind(common, "shallow") | select(updates, "shallow", common)
        self.objects.set_shallow(oid for oid, value in merged.items() if value is not None)
        return deeper

    def _transfer(self, tips: list[str], known: set[str]) -> dict[str, str]:
        """Returns the tips that did not pass, with git's reason."""
        try:
            self.objects.transfer(set(tips), known)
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
            is_work = key[2] == "HEAD" or refs.is_shared(key[2])
            if key[1] != "ref" or value not in self._found or not is_work:
                continue
            if key[2].startswith("refs/remotes/") and key not in self.verdicts.renamed:
                continue
            kind, theirs = self._found[value][1], objects_of(key, host.get(key))
            if kind == "commit" and theirs and self.objects.is_ancestor(value, theirs[0]):
                continue
            rescue = self.rescues.get(key)
            earlier = objects_of(rescue, host.get(rescue)) if rescue else []
            in_use = {name for _, name in self.host.branches_in_use()}
            if not (
                rescue
                and earlier
                and rescue[2] not in in_use
                and self.objects.is_ancestor(earlier[0], value)
            ):
                rescue = rescue_name(key[2], kind, host, self.host.layout.common, updates)
            updates[rescue] = value
            rescued[key] = rescue
        return rescued

    def _hold_unborn_heads(self, updates: Updates) -> None:
        """Keeps `HEAD` from following a branch that did not come back."""
        for key, value in list(updates.items()):
            if key[1:] == ("ref", "HEAD") and value and value.startswith(refs.SYMBOLIC):
                branch: Key = self.host.layout.common, "ref", value.removeprefix(refs.SYMBOLIC)
                if self.private.get(branch) and not updates.get(
                    branch, self.host.state.get(branch)
                ):
                    del updates[key]
                    self.verdicts.held.add(key)


def _is_firm(key: Key) -> bool:
    """Tells whether `git gc` spares what the key names, as it does not for `ORIG_HEAD`."""
    return key[1] != "ref" or key[2] not in refs.PSEUDO_REFS


def reflog_messages(side: RepositoryReader, keys: list[Key]) -> dict[Key, str]:
    """Returns what a side's reflogs give as the reason for the latest move of each ref."""
    messages: dict[Key, str] = {}
    for key in islice((key for key in keys if key[1] == "ref"), _KNOWN_LIMIT):
        log = refs.without_credentials(side.log(key[0], key[2], _LOG_TAIL))
        said = [text for _, text in refs.parse_log(log)]
        if (side.state.get(key) or "").startswith(refs.SYMBOLIC):  # `git switch -` reads these.
            said = [text for text in said if text.startswith(("checkout:", "rebase", "Branch:"))]
        if said:
            messages[key] = said[-1][:500]
    return messages
