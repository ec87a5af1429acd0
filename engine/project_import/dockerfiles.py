"""Turns a service's `build` into a Dockerfile that Crenel can build.

Crenel builds a whole file, without arguments, in that file's folder. Where a build needs more, a
copy of the file has it written in, and lies in the build's context.
"""

import re
from pathlib import Path
from typing import NamedTuple

from ..util.errors import CrenelError
from .project_files import ProjectFiles
from .tree import KeyTree

_FROM = re.compile(r"(?im)^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*(\S+)(?:[ \t]+AS[ \t]+(\S+))?")
_ARG = re.compile(r"(?im)^([ \t]*ARG[ \t]+)((?:\\\n|.)*)")
_DECLARED = re.compile(r"""(\w+)(?:=((?:"[^"]*"|'[^']*'|[^\s"'])*))?""")
_READS_CONTEXT = re.compile(r"(?im)^[ \t]*(?:COPY|ADD)[ \t](?!.*--from=)|type=bind")


class ImageBuild(NamedTuple):
    text: str
    original: Path | None
    """The file that has this text and builds where it lies, if one does."""
    folder: Path | None
    """Where a copy must lie, if the build reads its context."""
    origin: str

    @property
    def base_image(self) -> str:
        """Returns the image on which the last stage is built."""
        image, stages = "", dict[str, str]()
        for stage in _FROM.finditer(self.text):
            source = str(stage[1])
            image = stages[(stage[2] or "").lower()] = stages.get(source.lower(), source)
        head = _FROM.split(self.text, maxsplit=1)[0]
        defaults = dict(pair for arg in _ARG.findall(head) for pair in _DECLARED.findall(arg[1]))
        return re.sub(r"\$\{?(\w+)\}?", lambda v: defaults.get(v[1], "").strip("\"'"), image)

    def copy(self) -> str:
        """Returns the text with a note of its origin, which follows any parser directives."""
        directives = re.match(r"(?:#\s*\w+\s*=.*\n)*", self.text)
        at = directives.end() if directives else 0
        note = (
            f"# `crenel init` made this from {self.origin!r}. It builds outside Crenel's proxy.\n"
        )
        return f"{self.text[:at]}{note}{self.text[at:].rstrip()}\n"


def image_build(name: str, build: KeyTree, files: ProjectFiles) -> ImageBuild:
    """Raises CrenelError, with the reason, if the build cannot be carried over."""
    context: Path = build.get("context", build["folder"])
    start = build["folder"] if "dockerfile_is_from_folder" in build else context
    path = files.path(start, build.get("dockerfile", "Dockerfile"))
    if inline := build.get("dockerfile_inline"):
        if reason := files.withheld.reason(inline):
            raise CrenelError(f"dockerfile_inline cannot be copied: {reason}")
        written, origin = inline, f"the service {name}"
    elif files.has_file(path):
        written, origin = files.read(path), files.name(path)
    else:
        raise CrenelError("its Dockerfile is not in this folder")
    text = _with_arguments(_up_to(written, build.get("target")), name, build["args"], files)
    folder = context if _READS_CONTEXT.search(text) else None
    if folder and not (files.has(folder) and folder.is_dir()):
        raise CrenelError("its build's context is not in this folder")
    is_usable = not inline and text == written and folder in (None, path.parent)
    return ImageBuild(text, path if is_usable else None, folder, origin)


def _up_to(text: str, target: str | None) -> str:
    """Returns the Dockerfile without the stages that follow the target."""
    if not target:
        return text
    stages = [*_FROM.finditer(text)]
    for stage, following in zip(stages, [*stages[1:], None], strict=False):
        if (stage[2] or "").lower() == target.lower():
            return text[: following.start()] if following else text
    raise CrenelError(f"its Dockerfile has no stage {target}")


def _with_arguments(text: str, name: str, arguments: dict[str, str], files: ProjectFiles) -> str:
    """Returns the Dockerfile with the arguments as the defaults of its `ARG`s."""

    def declared(found: re.Match[str]) -> str:
        value = arguments.get(found[1])
        if value is None or value == (found[2] or "").strip("\"'"):
            return found[0]
        reason = files.withheld.reason(value) or (not value.isprintable() and "it is not one line")
        if reason:
            files.note(name, f"the build argument {found[1]} is left out: {reason}")
            return found[0]
        return '{}="{}"'.format(found[1], re.sub(r'["$\\]', r"\\\g<0>", value))

    return _ARG.sub(lambda line: line[1] + _DECLARED.sub(declared, line[2]), text)
