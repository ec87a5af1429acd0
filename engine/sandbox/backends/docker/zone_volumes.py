"""Gives a zone's container its volumes, and measures and removes those that last.

Lasting data is kept in named volumes, so no file of an image's user lies in a folder of the host.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker import types

from ....guest.nofollow import open_folder
from ....model.mount import Mount
from ....util.errors import CrenelError
from ....util.paths import closing_fd
from ...zone_data import DataSet
from . import engine
from .direct import utf8

DATA_LABEL = "dev.crenel.data"


def lasting_volumes(data: DataSet, asked: Collection[Path], volumes: Iterable[Path]) -> list[Any]:
    """Returns the mounts for a zone's data.

    An image's VOLUME within such a folder lasts too. It would otherwise cover the data with a
    volume that is removed.
    """
    data.volume_marker.touch()
    return [
        types.Mount(utf8(at), data.volume_name(at), labels={DATA_LABEL: data.key})
        for at in volumes
        if any(map(at.is_relative_to, asked))
    ]


def make_mount_points(
    volumes: Iterable[Path], given: Iterable[Mount], binds: Sequence[Mount]
) -> None:
    """Makes the places that the engine would otherwise make as root, in a folder of the host."""
    places = dict.fromkeys(volumes, True) | {each.target: each.source.is_dir() for each in given}
    for target, is_folder in places.items():
        around = [bind for bind in binds if bind.target in target.parents]
        inner = max(around, key=lambda bind: bind.target, default=None)
        if inner and not inner.read_only:
            place = inner.source / target.relative_to(inner.target)
            with (
                suppress(OSError),
                closing_fd(
                    open_folder(place.parent, start=str(inner.source), make=_make_folder)
                ) as parent,
            ):
                if is_folder:
                    _make_folder(place.name, parent)
                else:
                    os.close(os.open(place.name, os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent))


def _make_folder(name: str, parent: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, 0o755, dir_fd=parent)


def remove_former_users(api: Any, data: DataSet) -> None:
    """Removes any container that a killed run has left on this data."""
    engine.remove_labelled(api, f"{DATA_LABEL}={data.key}")


def sizes() -> dict[str, int]:
    """Returns the bytes in the volumes of each set, by its key."""
    found: dict[str, int] = {}
    with engine.client() as api:
        volumes: list[dict[str, Any]] = api.df()["Volumes"] or []
    for volume in volumes:
        labels: dict[str, str] = volume["Labels"] or {}
        if key := labels.get(DATA_LABEL):
            found[key] = found.get(key, 0) + max(volume["UsageData"]["Size"], 0)
    return found


def remove(data: DataSet) -> None:
    with engine.client() as api:
        remove_former_users(api, data)
        listed = api.volumes(filters={"label": f"{DATA_LABEL}={data.key}"})
    volumes: list[dict[str, str]] = listed["Volumes"] or []
    names = [volume["Name"] for volume in volumes]
    if left := set(names) - set(engine.remove_volumes(names)):
        raise CrenelError(f"a container still uses the volume {min(left)}")
