"""Finds the host's programs, never among the files that a sandbox can write."""

import os
import shutil
from pathlib import Path


def find_tool(name: str, workspace: Path) -> Path | None:
    for entry in os.get_exec_path():
        found = os.path.isabs(entry) and shutil.which(name, path=entry)
        if found and not any(
            path.is_relative_to(workspace)
            for path in (Path(entry), Path(entry).resolve(), Path(found).resolve())
        ):
            return Path(found)
    return None
