"""Removes from git settings the credentials, and whatever could only fail in a sandbox."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator

from ....model.git_ssh import GitSsh
from ....record.redaction.secret_names import secret_start
from ....record.redaction.secret_patterns import find_secrets
from ....util.patterns import lazy_pattern
from ..config import ConfigEntry, is_true

SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign")

_LEFT_OUT = lazy_pattern(
    # Credentials, and ways to the network other than the run's proxy with its certificate.
    r"""credential\..* | core\.(askpass|sshcommand|gitproxy) | ssh\.variant | remote\..+\.proxy.*
    | https?\.(?!(.+\.)?(postbuffer|version|lowspeed(limit|time)|maxrequests|useragent)$).*
    | lfs\..+\.access | (sendemail|imap)\..*
    # These need the host's keys, daemons, desktop or folders.
    | user\.signingkey | log\.showsignature | core\.fsmonitor.* | diff\.external
    | gpg\.(format|ssh\.(program|defaultkeycommand)) | maintenance\.repo | trace2\..*""",
    re.VERBOSE | re.DOTALL,
)
_USER_IN_URL = lazy_pattern(r"(?i)\b((?:https?|ftps?)://)[^/\s]*@")
_CREDENTIAL_CLUE = rb"(?i)(http|ftp)s?://[^/\s]*@|\[(credential|http|sendemail|imap)"
_PASSWORD = lazy_pattern(r"(pass|pwd|pat)$")
_REWRITE = lazy_pattern(r"url\.(.+)\.(push)?insteadof")
_SSH = lazy_pattern(r"(?:git\+)?ssh://(?:[^/@]*@)?([^/:]*)|(?:[^/:@]*@)?([^/:]+):(?!//)")
_FILTER = lazy_pattern(r"(filter\..+)\.(clean|smudge|process)")
_PAGER = lazy_pattern(r"core\.pager|pager\..+|interactive\.difffilter")
_EDITOR = lazy_pattern(r"(core|sequence)\.editor")
_TERMINAL_EDITORS = ("vi", "vim", "nvim", "nano", "emacs", "micro", "hx", "kak", "joe", "true")
_NO_PROGRAM = ("", "cat", "true", "false", "yes", "no", "on", "off", "0", "1")
_NO_GRANT = GitSsh()
_REFUSAL = "echo 'crenel: this filter holds a credential, and cannot run in a sandbox' >&2; exit 1"


def sanitise(entries: Iterable[ConfigEntry], ssh: GitSsh = _NO_GRANT) -> list[ConfigEntry]:
    """Returns the entries as a sandbox may have them, in the same order."""
    kept: list[ConfigEntry] = []
    required: list[ConfigEntry] = []
    for key, value in entries:
        key, value = _USER_IN_URL.sub(r"\1", key), value and _USER_IN_URL.sub(r"\1", value)
        if _LEFT_OUT.fullmatch(key) or (key in SIGNING and is_true(value) and not ssh.signing_key):
            continue
        if not _holds_secret(key, value or ""):
            kept += _workable(key, value, ssh)
        elif (driver := _FILTER.fullmatch(key)) and not find_secrets(os.fsencode(key)):
            # With no filter at all, git would store in the clear what it was to encrypt.
            kept.append((key, _REFUSAL))
            required.append((f"{driver[1]}.required", "true"))
    return kept + required


def may_hold_credential(config: bytes) -> bool:
    """Judges a config file by its text, which spares a start of git for each of many."""
    return bool(re.search(_CREDENTIAL_CLUE, config) or find_secrets(config))


def _holds_secret(key: str, value: str) -> bool:
    if find_secrets(os.fsencode(f"{key}\n{value}")):
        return True
    if key.startswith(("alias.", "pager.", "color.")):  # The name is a command's or a slot's.
        return False
    # Git allows no underscore in a name, and lists it in lower case.
    name = re.sub("key$", "_KEY", _PASSWORD.sub("password", key.rpartition(".")[2]))
    names = (name, key.rpartition(".")[2])
    return any(secret_start(os.fsencode(each), os.fsencode(value)) is not None for each in names)


def _workable(key: str, value: str | None, ssh: GitSsh) -> Iterator[ConfigEntry]:
    text = value or ""
    program = shlex.quote(_first_word(text))
    if rewrite := _REWRITE.fullmatch(key):
        # A token works over https alone, and ssh only for the hosts of the ssh grant.
        to_ssh = text.startswith("http") and _SSH.match(rewrite[1])
        if not to_ssh or (to_ssh[1] or to_ssh[2] or "").lower() in ssh.hosts:
            yield key, value
    elif _PAGER.fullmatch(key) and text.lower() not in _NO_PROGRAM:
        yield key, f"command -v {program} >/dev/null || exec cat; {text}"
    elif _EDITOR.fullmatch(key):
        if os.path.basename(program) in _TERMINAL_EDITORS:
            yield key, f'command -v {program} >/dev/null || exec ${{EDITOR:-vi}} "$@"; {text}'
    else:
        yield key, value


def _first_word(command: str) -> str:
    """Returns the program of a shell command, which may follow assignments."""
    try:
        return next((word for word in shlex.split(command) if "=" not in word), "")
    except ValueError:
        return ""
