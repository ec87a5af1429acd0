"""Makes dependency folders that are large enough for a layer."""

import os

import pytest

from crenel.engine.workspace.isolated.file_copy import has_reflinks
from crenel.engine.workspace.isolated.layers import availability, versions


@pytest.fixture
def overlays(tmp_path):
    """Skips a test where isolated runs take plain copies."""
    if not availability.is_available("bubblewrap") or has_reflinks(tmp_path, tmp_path):
        pytest.skip("needs Linux 6.5, and a disk without reflinks")


def write_files(top, files):
    for path, text in files.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text(text)


def make_large(folder):
    """Adds a file that is all a hole, which costs nothing to make or to copy."""
    write_files(folder, {"large.bin": ""})
    os.truncate(folder / "large.bin", versions.LARGE_BYTES)
