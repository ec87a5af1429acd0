"""Measures and removes the data that zones keep, in Crenel's folders and in an engine's volumes."""

from collections.abc import Sequence
from contextlib import suppress

from ..sandbox import zone_data
from ..sandbox.zone_data import DataSet
from ..util import paths
from ..util.disk_usage import disk_use
from ..util.errors import CrenelError


def data_sizes(sets: Sequence[DataSet]) -> list[int | None]:
    """Returns the bytes of each set, or None for one with volumes if no engine answers."""
    in_engine = None
    if any(data.volume_marker.exists() for data in sets):
        from ..sandbox.backends.docker import zone_volumes

        with suppress(CrenelError):
            in_engine = zone_volumes.sizes()
    return [
        None
        if in_engine is None and data.volume_marker.exists()
        else disk_use(data.folder) + (in_engine or {}).get(data.key, 0)
        for data in sets
    ]


def remove_data(data: DataSet, last_run: str) -> None:
    """Removes a set, unless a run has it, or has had it since `last_run`. Raises CrenelError."""
    with zone_data.exclusive():
        if data.is_in_use():
            raise CrenelError(f"a run is using it. First `crenel stop {data.last_use['run'][:8]}`")
        if data.last_use["run"] != last_run:
            raise CrenelError("a run has used it meanwhile")
        if data.volume_marker.exists():
            from ..sandbox.backends.docker import zone_volumes

            zone_volumes.remove(data)
        # In one step, so that no run ever starts on a part of the data.
        trash = data.folder.with_name("removed")
        paths.remove_tree(trash)
        data.folder.rename(trash)
        paths.remove_tree(trash)
