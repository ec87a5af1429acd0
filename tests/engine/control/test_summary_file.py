"""What the file of `--summary` may replace, and which links lead to it."""

import os

import pytest

from crenel.engine.control import summary, summary_file
from crenel.engine.util.errors import CrenelError


def test_only_an_earlier_summary_or_an_empty_file_is_replaced(tmp_path):
    folder = tmp_path / "new/folder"
    summary_file.write(folder / "old", summary_file.document(summary.empty(None), 0, "command"))
    (folder / "empty").touch()
    (folder / "package.json").write_text('{\n  "name": "mine"\n}')
    (folder / "link").symlink_to("absent")
    (folder / "folder").mkdir()
    os.mkfifo(folder / "pipe")
    kept = {"package.json", "link", "folder", "pipe"}
    for name in kept:
        with pytest.raises(CrenelError, match="is not an earlier summary"):
            summary_file.clear(folder / name)
    for name in ("old", "empty", "absent"):
        summary_file.clear(folder / name)
    with pytest.raises(CrenelError, match="Is a directory"):
        summary_file.write(folder / "folder", {})
    assert set(os.listdir(folder)) == kept


def test_each_link_on_the_way_is_judged(tmp_path):
    (tmp_path / "real/deep").mkdir(parents=True)
    for name, target in {
        "mine": "real/deep",
        "via": "planted",
        "planted": "real",
        "o": "o",
    }.items():
        (tmp_path / name).symlink_to(target)

    def resolve(path):
        return summary_file.resolve(tmp_path / path, lambda link: link.name != "planted")

    assert resolve("mine/../new/s.json") == tmp_path / "real/new/s.json"
    assert resolve("mine") == tmp_path / "mine"
    for path in ("planted/s.json", "via/s.json", "o/s.json"):
        with pytest.raises(CrenelError, match="is a link"):
            resolve(path)
