"""Writes the files that Crenel mounts read-only in every sandbox: names, trust and git settings."""

import grp
import json
import os
import pwd
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..guest.network import GATEWAY
from ..model import guest_paths
from ..model.mount import Mount
from ..util import paths
from . import java_truststore, nss_truststore

# Where Debian, Fedora, Alpine and SUSE keep the system's roots. macOS does as Alpine.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",  # A link to the one above, until Fedora 44 dropped it.
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
)
# Where p11-kit takes roots from on Fedora, Arch and SUSE. There GnuTLS asks it, not a bundle.
_P11_KIT_SOURCES = (
    "/etc/pki/ca-trust/source",
    "/etc/ca-certificates/trust-source",
    "/etc/pki/trust",
)
# Firefox has a database in each profile, and imports into it what its policies name.
_FIREFOX_POLICIES = json.dumps(
    {"policies": {"Certificates": {"Install": [str(guest_paths.AUTHORITY)]}}}
)


def user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return "user"


def _login_shell() -> str:
    """Returns the user's shell if it is one of the system's, which bubblewrap shows."""
    with suppress(KeyError):
        if (shell := pwd.getpwuid(os.getuid()).pw_shell).startswith(("/bin/", "/usr/bin/")):
            return shell if shell.endswith("sh") else "/bin/sh"
    return "/bin/sh"


def prepare(folder: Path, files: Mapping[Path, str], java_stores: list[Path]) -> list[Mount]:
    """Writes what is known at once, and returns all the mounts. `complete` writes the rest."""
    paths.make_private(folder)
    (bundle := folder / guest_paths.BUNDLE.name).touch()
    mounts = [Mount(bundle, Path(place), read_only=True) for place in _SYSTEM_BUNDLES]
    (store := folder / guest_paths.KEY_STORE.name).touch()
    mounts += [Mount(store, place, read_only=True) for place in java_stores]
    for number, (place, text) in enumerate(files.items()):
        (file := folder / f"{number}-{place.name}").write_text(text)
        mounts.append(Mount(file, place, read_only=True))
    return [Mount(folder, guest_paths.SHARED, read_only=True), *mounts]


def added_trust(folder: Path, shown: Sequence[Mount], has_image: bool) -> list[Mount]:
    """Returns the mounts that add the CA to p11-kit and Firefox, unless a mount shows their own."""
    (authority := folder / guest_paths.AUTHORITY.name).touch()
    (policies := folder / guest_paths.FIREFOX_POLICIES.name).write_text(_FIREFOX_POLICIES)
    sources = _P11_KIT_SOURCES if has_image else filter(os.path.isdir, _P11_KIT_SOURCES)
    places = {Path(source, "anchors/crenel.pem"): authority for source in sources}
    places[Path("/etc/firefox/policies/policies.json")] = policies
    taken = {mount.target for mount in shown}
    return [
        Mount(file, place, read_only=True)
        for place, file in places.items()
        if taken.isdisjoint(place.parents)
    ]


def complete(folder: Path, authority: bytes, git_config: str) -> None:
    """Writes the files that need the run's certificate or the user's git settings."""
    roots = next((Path(at).read_bytes() for at in _SYSTEM_BUNDLES if os.path.isfile(at)), b"")
    (folder / guest_paths.AUTHORITY.name).write_bytes(authority)
    (folder / guest_paths.BUNDLE.name).write_bytes(authority + roots)
    (folder / guest_paths.KEY_STORE.name).write_bytes(java_truststore.key_store(authority + roots))
    (folder / guest_paths.NSS_DATABASE.name).write_bytes(nss_truststore.database(authority))
    (folder / guest_paths.GITCONFIG.name).write_bytes(os.fsencode(git_config))


def open_to_all(folder: Path) -> None:
    """Lets an image's own users read the files. On the host, the folders above stay private."""
    for file in folder.iterdir():
        file.chmod(0o644)
    folder.chmod(0o755)


def name_files(host: str) -> dict[Path, str]:
    """Returns the files by which names are looked up. `host` is the sandbox's own name."""
    return {
        Path("/etc/hosts"): f"127.0.0.1 localhost {host}\n::1 localhost\n",
        Path("/etc/resolv.conf"): f"nameserver {GATEWAY}\n",
        Path("/etc/nsswitch.conf"): "passwd: files\ngroup: files\nhosts: files dns\n",
    }


def user_files(home: Path, has_image: bool) -> dict[Path, str]:
    """Returns the lists of users and groups, for a command that runs as the host's user."""
    uid, gid = os.getuid(), os.getgid()
    users = {0: ("root", 0), uid: (user_name(), gid), 65534: ("nobody", 65534)}
    shell = "/bin/sh" if has_image else _login_shell()
    return {
        Path("/etc/passwd"): "".join(
            f"{name}:x:{number}:{group}::{home}:{shell}\n"
            for number, (name, group) in users.items()
        ),
        Path("/etc/group"): "".join(_group_lines(has_image)),
    }


def _group_lines(has_image: bool) -> list[str]:
    gid = os.getgid()
    groups = {gid: user_name(), 0: "root", 65534: "nogroup"}
    lines = [f"{name}:x:{number}:\n" for number, name in groups.items()]
    others = set(os.getgroups()) - {gid}
    if has_image:
        for number in sorted(others - groups.keys()):
            with suppress(KeyError):
                lines.append(f"{grp.getgrgid(number).gr_name}:x:{number}:{user_name()}\n")
    elif others:
        # A user namespace shows these as 65534, like root's, and no file can be given it.
        # `rsync -a` would try and fail. It goes by the name, so that leads to the user's own group.
        lines.insert(-1, f"nogroup:x:{gid}:\n")
    return lines
