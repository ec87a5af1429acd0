"""Provides what init runs on where the sandbox cannot use the host's Python or Crenel's files."""

import io
import zipfile
from pathlib import Path

from ... import guest

# Pinned by digest, so that no change at the registry changes what init runs on. It is the
# digest of the index, from which an engine takes the image for its own architecture.
IMAGE = (
    "python:3.13.7-slim-bookworm"
    "@sha256:adafcc17694d715c905b4c7bebd96907a1fd5cf183395f0ebc4d3428bd22d92d"
)


def zipped_code() -> bytes:
    """Returns the package `guest` as an archive that Python can import from."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for file in (top := Path(guest.__file__).parent).rglob("*.py"):
            archive.writestr(str(file.relative_to(top.parent)), file.read_bytes())
    return content.getvalue()
