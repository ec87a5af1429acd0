"""Fills in a Compose file's `${VARIABLE}`s from its `.env`, never from the user's environment."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from ..util.errors import CrenelError, error_context
from .project_files import ProjectFiles
from .tree import checked_text

# Each variable can double the length of the one before.
LENGTH_LIMIT = 128 * 1024
NESTING_LIMIT = 32
_TOKEN = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(\}|:?[-+?])|\$\{|[{}]", re.ASCII)
_EXAMPLES = (".example", ".sample", ".template", ".dist")


def interpolate(text: str, variables: Mapping[str, str], files: ProjectFiles) -> str:
    """Returns the text with its variables filled in. One that has no value is withheld."""

    def value_of(name: str) -> str:
        return variables[name] if name in variables else files.withheld.mark(name)

    def chosen(name: str, operator: str, word: str) -> str:
        is_set = bool(variables.get(name)) if ":" in operator else name in variables
        if operator.endswith("+"):
            return word if is_set else ""
        return word if operator.endswith("-") and not is_set else value_of(name)

    opened: list[tuple[str, str, str]] = []
    done, end = "", 0
    for token in _TOKEN.finditer(text):
        done, end = done + text[end : token.start()], token.end()
        if token[0] == "${":
            raise CrenelError("a ${ is not of the form ${NAME} or ${NAME:-DEFAULT}. $$ is a dollar")
        if token[1] or token[3] == "}":
            done += value_of(token[1] or token[2])
        elif token[2]:
            opened.append((done, token[2], token[3]))
            done = ""
        elif token[0] == "{" and opened:  # Braces within a default come in pairs.
            opened.append((done, "", ""))
            done = ""
        elif token[0] == "}" and opened:
            before, name, operator = opened.pop()
            done = before + (chosen(name, operator, done) if name else f"{{{done}}}")
        else:
            done += token[0][0]
        if len(done) > LENGTH_LIMIT or len(opened) > NESTING_LIMIT:
            raise CrenelError(
                f"a value has at most {LENGTH_LIMIT} characters, and {NESTING_LIMIT} nested ${{"
            )
    if opened:
        raise CrenelError(f"${{{opened[0][1]} is not closed")
    return done + text[end:]


def read_env_file(path: Path, outer: Mapping[str, str], files: ProjectFiles) -> dict[str, str]:
    """Returns a file's variables, with whatever may be a secret withheld."""
    found: dict[str, str] = {}
    known = dict(outer)
    for binding in parse_stream(io.StringIO(files.read(path))):
        written = binding.original.string
        line = binding.original.line + written[: -len(written.lstrip())].count("\n")
        if binding.error:
            files.note(f"{files.name(path)}:{line}", "not read: it is not NAME=VALUE")
        if binding.key and (value := binding.value) is not None:
            with error_context(f"{files.name(path)}:{line}"):
                checked_text(written)
                if not written.partition("=")[2].lstrip().startswith("'"):
                    value = interpolate(value, known, files)
            found[binding.key] = known[binding.key] = files.withheld.private(binding.key, value)
    return found


def find_env_file(path: Path, files: ProjectFiles) -> Path | None:
    """Returns the file if the project has it, or else its example, as a new clone has."""
    if files.has_file(path):
        return path
    for ending in _EXAMPLES if files.has(path) else ():
        if files.has_file(example := files.path(path.parent, path.name + ending)):
            files.note(files.name(example), f"read in place of {path.name}, which is missing")
            return example
    return None


def project_variables(folder: Path, files: ProjectFiles) -> dict[str, str]:
    """Returns the variables of the folder's `.env`."""
    found = {"PWD": str(files.workspace)}
    path = find_env_file(files.path(folder, ".env"), files)
    return found | (read_env_file(path, found, files) if path else {})
