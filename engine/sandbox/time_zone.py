"""Gives a container the host's time zone, also where its image has no zone files."""

import os
import re
import shutil
from pathlib import Path

from ..model import guest_paths
from ..model.mount import Mount

LOCAL_TIME = Path("/etc/localtime")
_ZONES = Path("/usr/share/zoneinfo")
_NAME = re.compile(r"[\w+-]+(?:/[\w+-]+)*")


def host_zone(folder: Path) -> tuple[dict[str, str], list[Mount]]:
    """Copies the zone's file into the folder of generated files. Returns `TZ`, and any mount.

    The zone goes by its name where it has one, since Node and Java read no file. The copy is not
    put over /etc/localtime, which in most images is a link to the file of UTC.
    """
    if "TZ" in os.environ:
        name = os.environ["TZ"].removeprefix(":")
        source = _ZONES / name
    else:
        name = str(LOCAL_TIME.resolve()).partition("/zoneinfo/")[2]
        source = LOCAL_TIME
    if name.removeprefix("Etc/") == "UTC" or not os.path.isfile(source):
        return {}, []
    with source.open("rb") as file:
        if file.read(4) != b"TZif":
            return {}, []
    copy = Path(shutil.copyfile(source, folder / "localtime"))
    if _NAME.fullmatch(name):
        return {"TZ": name}, [Mount(copy, _ZONES / name, read_only=True)]
    return {"TZ": f":{guest_paths.SHARED / copy.name}"}, []
