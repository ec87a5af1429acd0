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
from . import buildkit_syntax, registry_logins
from .engine import explained, find_engine

DEFAULT_IMAGE = "python:3.13-slim"
NO_IMAGE = "cannot get the image"

type PullProgress = Callable[[str], None]


def obtain(
    api: Any, settings: SandboxSettings, trusted: TrustedExecutables, progress: PullProgress
) -> tuple[str, dict[str, Any]]:
    """Builds, finds or pulls the run's image. Returns its name and the engine's description."""
    if settings.dockerfile:
        with _registry_access(api, trusted, progress):
            name = _build(api, settings.dockerfile, progress)
    else:
        name = settings.image or DEFAULT_IMAGE
    return name, find_or_pull(api, name, trusted, progress)


def is_ready(api: Any, settings: SandboxSettings) -> bool:
    """Returns whether `obtain` has nothing to pull or build."""
    try:
        return not settings.dockerfile and bool(api.inspect_image(settings.image or DEFAULT_IMAGE))
    except NotFound:
        return False


def obtain_apart(
    settings: SandboxSettings, trusted: TrustedExecutables, progress: PullProgress
) -> str:
    """Does as `obtain` with a client of its own, for a child process. Returns the name."""
    with explained(NO_IMAGE):
        return obtain(find_engine(trusted)[0], settings, trusted, progress)[0]


def find_or_pull(
    api: Any, name: str, trusted: TrustedExecutables, progress: PullProgress
) -> dict[str, Any]:
    try:
        return api.inspect_image(name)
    except NotFound:
        with _registry_access(api, trusted, progress):
            _pull(api, name, progress)
        return api.inspect_image(name)


@contextmanager
def _registry_access(
    api: Any, trusted: TrustedExecutables, progress: PullProgress
) -> Generator[None]:
    """Gives the client the user's logins, and the trusted PATH for their credential helpers."""

    def use(env: dict[str, str]) -> None:
        os.environ.clear()
        os.environ.update(env)

    before = dict(os.environ)
    use(trusted.env)
    try:
        api._auth_configs = registry_logins.load(progress)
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
    engine = api.version()
    # Podman builds with Buildah, which knows this syntax.
    if "Podman" not in str(engine.get("Components")) and (use := buildkit_syntax.first_use(text)):
        raise CrenelError(
            f"{dockerfile.path}:{use[0]}: {use[1]} needs BuildKit, and Crenel has only the classic "
            "builder. Build the image with `docker buildx build`, and name it with --image"
        )
    folder = dockerfile.path.parent
    copies = any(word in text.upper() for word in ("COPY", "ADD"))
    progress(f"building {dockerfile.path.name}")
    inner = ".crenel.dockerfile"
    with TemporaryFile() as context:
        tar(folder, _ignored(dockerfile.path) if copies else ["*"], (inner, text), context)
        steps = api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=inner,
            tag=name,
            buildargs=_platform_arguments(text, engine["Os"], engine["Arch"]),
            rm=True,
            forcerm=True,
            decode=True,
        )
        if failure := _follow(steps, progress):
            raise CrenelError(f"{dockerfile.path} does not build: {failure}")
    return name


def _platform_arguments(text: str, system: str, arch: str) -> dict[str, str]:
    """Returns those of BuildKit's automatic arguments that the text names, or they stay empty."""
    values = {"PLATFORM": f"{system}/{arch}", "OS": system, "ARCH": arch}
    known = {side + key: value for side in ("BUILD", "TARGET") for key, value in values.items()}
    return {
        name: value for name, value in known.items() if name in text and f"ARG {name}=" not in text
    }


def _ignored(dockerfile: Path) -> list[str]:
    """Returns the patterns of the Dockerfile's own ignore file, or else those of its folder's."""
    choices = (dockerfile.with_name(f"{name}.dockerignore") for name in (dockerfile.name, ""))
    file = next((file for file in choices if file.is_file() and not file.is_symlink()), None)
    if not file:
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
