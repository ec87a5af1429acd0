"""Tells by its path whether a file exists to hold secrets, and in which format."""

from .exclusions import REBUILDABLE, is_git

TYPE_CHECKING = False  # Importing `typing` would add to a relayed sandbox's start.
if TYPE_CHECKING:
    from typing import Literal

type SecretFormat = Literal["dotenv", "ini", "json", "yaml", "toml", "netrc", "urls", "key"]

FILE_LIMIT = 200
"""How many files of secrets a run follows."""
SIZE_LIMIT = 128 * 1024
"""How many bytes of each it reads."""

_BY_NAME: dict[str, SecretFormat] = {
    **dict.fromkeys((".envrc", ".flaskenv", ".dev.vars", ".secrets", ".npmrc"), "dotenv"),
    **dict.fromkeys((".pypirc", "credentials", ".s3cfg", ".my.cnf"), "ini"),
    **dict.fromkeys((".netrc", "_netrc"), "netrc"),
    **dict.fromkeys(("auth.json", "token.json", "key.json", "local.settings.json"), "json"),
    ".dockercfg": "json",
    ".yarnrc.yml": "yaml",
    ".git-credentials": "urls",
}
_BY_ENDING: dict[str, SecretFormat] = {
    **dict.fromkeys((".env", ".tfvars"), "dotenv"),
    **dict.fromkeys((".pem", ".key", ".p8"), "key"),
    ".tfvars.json": "json",
}
_ENDINGS = tuple(_BY_ENDING)
# A data file counts if its name has one of `_TELLING`.
_DATA: dict[str, SecretFormat] = {
    **dict.fromkeys(("yaml", "yml"), "yaml"),
    "json": "json",
    "toml": "toml",
    "ini": "ini",
    "properties": "dotenv",
}
_TELLING = ("secret", "credential", "serviceaccount", "adminsdk", "sakey")
_DOTENV_STARTS = (".env.", ".env-", ".env_", ".envrc.", ".dev.vars.")
_SSH_KEYS = ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")

EXAMPLES = ("example", "sample", "template", "dist", "defaults", "tpl", "tmpl")
"""The words that mark a file as one to copy and fill in."""
# With one of these words in its name, a file is an example, is public or encrypted, or is code.
_NOT_SECRET = {
    *EXAMPLES,
    *("schema", "pub", "enc", "gpg", "age", "sops", "sealed"),
    *("vault", "swp", "js", "mjs", "cjs", "ts", "py", "md"),
}
_DEPENDENCIES = REBUILDABLE | {"site-packages", "vendor", "third_party", "Pods", ".cargo-home"}
# Keys and data in these are made for tests, and there may be hundreds. A `.env` there is real.
_FIXTURES = {"test", "tests", "__tests__", "testdata", "spec", "fixtures", "__fixtures__"}


def format_of(name: str) -> SecretFormat | None:
    """Returns the format of a file with this name, or None if it is not made for secrets."""
    name = name.lower()
    found = _format(name)
    return found if found and _NOT_SECRET.isdisjoint(_words(name)) else None


def holds_secrets(path: str) -> bool:
    """Says whether a file of the workspace is made for secrets, and for the user's own."""
    *folders, name = path.split("/")
    if not (found := format_of(name)) or not _DEPENDENCIES.isdisjoint(folders):
        return False
    return found == "dotenv" or _FIXTURES.isdisjoint(folders)


def may_hold_secrets(folder: str) -> bool:
    """Says whether the files of secrets count that lie below a folder with this name."""
    return folder not in _DEPENDENCIES and not is_git(folder)


def reading_order(path: str) -> tuple[int, str]:
    """Sorts the files near the top of the workspace first."""
    return path.count("/"), path


def _format(name: str) -> SecretFormat | None:
    if name in _BY_NAME:
        return _BY_NAME[name]
    stem, _, extension = name.rpartition(".")
    if name.startswith(_DOTENV_STARTS):
        return _DATA.get(extension, "dotenv")
    if name.startswith(_SSH_KEYS):
        return "key"
    if name.endswith(_ENDINGS):
        return next(found for ending, found in _BY_ENDING.items() if name.endswith(ending))
    if extension in _DATA and any(map("".join(_words(stem)).__contains__, _TELLING)):
        return _DATA[extension]
    return "dotenv" if ".env." in name and extension not in _DATA else None


def _words(name: str) -> list[str]:
    return name.replace("-", ".").replace("_", ".").split(".")
