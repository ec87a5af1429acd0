"""An image's USER is resolved from its own files."""

import os

import pytest

from crenel.engine.guest import image_user


@pytest.fixture(autouse=True)
def accounts(tmp_path, monkeypatch):
    (tmp_path / "passwd").write_text(
        "root:x:0:0::/root:/bin/sh\n# note\nodd:x:no:1\ndb:x:999:998::/var/db:/bin/sh\n"
    )
    (tmp_path / "group").write_text("db:x:998:\ncerts:x:101:web,db\nother:x:102:dba\n")
    real = os.open
    monkeypatch.setattr(
        os, "open", lambda at, *rest, **more: real(_moved(at, tmp_path), *rest, **more)
    )


def _moved(path, folder):
    return folder / os.path.basename(path) if path in ("/etc/passwd", "/etc/group") else path


@pytest.mark.parametrize(
    "named, expected",
    [
        ("", (0, 0, [0], "/root")),
        ("db", (999, 998, [101, 998], "/var/db")),
        ("999", (999, 998, [101, 998], "/var/db")),
        ("db:other", (999, 102, [102], "/var/db")),
        ("1001", (1001, 0, [0], "/")),
        ("1001:5", (1001, 5, [5], "/")),
    ],
)
def test_names_and_numbers(named, expected):
    user = image_user.ImageUser(named)
    assert (user.uid, user.gid, user.groups, user.home) == expected


@pytest.mark.parametrize(
    "named", ["nobody", "odd", "db:none", "-1", "4294967295", "db:99999999999"]
)
def test_an_unknown_user_is_never_root(named):
    with pytest.raises(OSError, match="the image's /etc/"):
        image_user.ImageUser(named)
