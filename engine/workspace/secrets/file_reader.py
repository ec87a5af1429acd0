"""Reads the secrets in one file of the workspace, which a sandbox may have written."""

import os
import re
from collections.abc import Iterator

from ...guest.nofollow import read_lines_within
from ...guest.secret_file_names import EXAMPLES, SIZE_LIMIT, format_of
from ...record.redaction.secret_values import is_phrase, looks_random, secrets_in
from .parsers import entries

# A form's texts are kept in such files as `auth.json`, under such names as `password`.
_PROSE = re.compile(r"\s|\A(?=\D*\Z)[ -~]*+[^ -~]")


def secrets_of(root: str, path: str, content: bytes) -> Iterator[tuple[str, str]]:
    """Yields the name and value of each secret in a file's content."""
    name = path.rpartition("/")[2]
    examples: bytes | None = None
    written_as = format_of(name) or "dotenv"
    for entry in entries(content, name, written_as):
        for text in secrets_in(*entry, among_secrets="secrets" in name.lower()):
            try:  # A known secret is held as the environment would give it, whatever the locale.
                value = os.fsdecode(text.encode(errors="surrogateescape"))
            except UnicodeError:
                continue
            # A random value counts even if an example has it, which may be a careless copy.
            if not looks_random(value):
                examples = _examples(root, path) if examples is None else examples
                meant = entry.value if text == entry.spelling else text
                is_prose = written_as in ("json", "yaml") and _PROSE.search(meant)
                if is_prose or is_phrase(value) or os.fsencode(value) in examples:
                    continue
            yield entry.name, value


def _examples(root: str, path: str) -> bytes:
    """Returns the text of the examples beside a file, from which it may have been copied."""
    folder, slash, name = path.rpartition("/")
    stem, _, extension = name.rpartition(".")
    forms = (f"{name}.%", f"{stem}.%.{extension}", ".env.%", ".env-%", "env.%", "%.env")
    names = {form.replace("%", word) for form in forms for word in EXAMPLES}
    there = (f"{folder}{slash}{each}" for each in names)
    return b"\n".join(read_lines_within(root, at, SIZE_LIMIT)[0] for at in there)
