"""Keeps salted hashes of a run's known secrets beside its checkpoints, and finds them again.

Checkpoints are not redacted, and a variable's value or a deleted `.env` is gone once the run ends.
With these, a report can still mask such a secret in a diff. They are in no record or bundle.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from ...record.redaction.known_secrets import KnownSecrets
from ...record.redaction.secret_forms import forms_of
from ...record.redaction.secret_values import looks_random
from ..checkpoints.history import History

# A form's first bytes are kept as they are, so that a search need not hash at every offset.
_ANCHOR = 2


class FingerprintWriter:
    def __init__(self, run_id: str) -> None:
        self._history = History(run_id)
        self._written: set[str] = set()

    def update(self, known: KnownSecrets) -> None:
        """Adds the secrets that are new, if the run has checkpoints."""
        # A hash lets guesses be tried, so a weak secret that no sandbox was given gets none.
        new = [
            value
            for value, name in known.names.items()
            if value not in self._written
            and ((name and name.source != "a grant") or looks_random(value))
        ]
        if not (new and self._history.exists()):
            return
        lines = (
            f"{form[:_ANCHOR].hex()} {len(form)} {_digest(self._history, form)}\n"
            for value in new
            for form in forms_of(value)
        )
        private = partial(os.open, mode=0o600)
        # On a full disk, the next call tries again.
        with suppress(OSError):
            with open(_file(self._history), "a", opener=private) as file:
                file.write("\n" + "".join(lines))
            self._written.update(new)


class Fingerprints:
    """Finds the secrets that a run knew, in any of their forms but wrapped base64."""

    def __init__(self, history: History) -> None:
        from ahocorasick_rs import BytesAhoCorasick

        self._history = history
        self._digests: set[str] = set()
        sizes: defaultdict[bytes, set[int]] = defaultdict(set)
        with suppress(FileNotFoundError):
            for line in _file(history).read_text(errors="replace").splitlines():
                with suppress(ValueError):
                    anchor, size, digest = line.split()
                    sizes[bytes.fromhex(anchor)].add(int(size))
                    self._digests.add(digest)
        self._sizes = [*sizes.values()]
        self._search = BytesAhoCorasick([*sizes])

    def find(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yields the start and end of each secret."""
        for index, start, _ in self._search.find_matches_as_indexes(data, overlapping=True):
            for size in self._sizes[index]:
                if _digest(self._history, data[start : start + size]) in self._digests:
                    yield start, start + size


def _file(history: History) -> Path:
    return history.folder / "fingerprints"


def _digest(history: History, form: bytes) -> str:
    return sha256(history.run_id.encode() + form).hexdigest()[:16]
