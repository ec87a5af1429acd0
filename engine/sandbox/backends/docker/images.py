"""Pulls or builds the image of a run. The engine does both, outside the proxy."""

import hashlib
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from docker.errors import APIError, NotFound
from docker.utils.build import tar

from ....config.settings import Dockerfile, SandboxSettings
from ....model.trusted_exec import TrustedExecutables
from ....util.errors import CrenelError

DEFAULT_IMAGE = "python:3.13-slim"

type PullProgress = Callable[[str], None]


def obtain(
    api: Any, settings: SandboxSettings, trusted: TrustedExecutables, progress: PullProgress
) -> tuple[str, dict[str, Any]]:
    """Builds, finds or pulls the run's image. Returns its name and the engine's description."""
    if settings.dockerfile:
        with _trusted_environment(trusted):
            name = _build(api, settings.dockerfile, progress)
    else:
        name = settings.image or DEFAULT_IMAGE
    return name, find_or_pull(api, name, trusted, progress)


def find_or_pull(
    api: Any, name: str, trusted: TrustedExecutables, progress: PullProgress
) -> dict[str, Any]:
    try:
        return api.inspect_image(name)
    except NotFound:
        with _trusted_environment(trusted):
            _pull(api, name, progress)
        return api.inspect_image(name)


@contextmanager
def _trusted_environment(trusted: TrustedExecutables) -> Generator[None]:
    """Swaps in the trusted environment: Docker's library runs a credential helper from PATH."""

    def use(env: dict[str, str]) -> None:
        os.environ.clear()
        os.environ.update(env)

    before = dict(os.environ)
    use(trusted.env)
    try:
        yield
    finally:
        use(before)


def _pull(api: Any, name: str, progress: PullProgress) -> None:
    progress(f"pulling {name}")
    try:
        failure = _follow(api.pull(name, stream=True, decode=True), progress)
    except APIError as error:
        failure = error.explanation
    if failure:
        raise CrenelError(
            f"there is no image {name} here, and it cannot be pulled: {failure}\n"
            "Check its name against `docker images`, or build one with --dockerfile"
        )


def _build(api: Any, dockerfile: Dockerfile, progress: PullProgress) -> str:
    """Builds from the trusted bytes, with the file's folder as the context if it copies any."""
    name = f"crenel:{hashlib.sha256(bytes(dockerfile.path)).hexdigest()[:12]}"
    text = dockerfile.content.decode("utf-8-sig", errors="replace")
    folder = dockerfile.path.parent
    copies = any(word in text.upper() for word in ("COPY", "ADD"))
    progress(f"building {dockerfile.path.name}")
    inner = ".crenel.dockerfile"
    with TemporaryFile() as context:
        tar(folder, _ignored(folder) if copies else ["*"], (inner, text), context)
        steps = api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=inner,
            tag=name,
            rm=True,
            forcerm=True,
            decode=True,
        )
        if failure := _follow(steps, progress):
            raise CrenelError(f"{dockerfile.path} does not build: {failure}")
    return name


def _ignored(folder: Path) -> list[str]:
    file = folder / ".dockerignore"
    if file.is_symlink() or not file.is_file():
        return []
    lines = map(str.strip, file.read_text("utf-8-sig", errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _follow(updates: Iterable[dict[str, Any]], progress: PullProgress) -> str | None:
    """Reports each line of a build and each tenth of a layer. Returns the error, if any."""
    shown: dict[str | None, str] = {}
    for update in updates:
        if "error" in update:
            return update["error"]
        for line in update.get("stream", "").splitlines():
            if line.strip():
                progress(line)
        if (status := _status(update)) and shown.get(update.get("id")) != status:
            shown[update.get("id")] = status
            progress(status)
    return None


def _status(update: dict[str, Any]) -> str:
    text = ": ".join(update[part] for part in ("id", "status") if part in update)
    detail: dict[str, int] = update.get("progressDetail") or {}
    if total := detail.get("total"):
        return f"{text} {detail.get('current', 0) * 10 // total * 10}% of {total / 1e6:.1f} MB"
    return text
