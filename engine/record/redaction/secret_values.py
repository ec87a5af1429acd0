"""Judges whether a variable or a setting holds a secret that is worth knowing.

A known secret holds up requests and is replaced wherever it stands, so a default, a dummy or a
word must not become one, whatever its name.
"""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from ...model.secret_name import SecretName
from .known_secrets import KnownSecrets
from .secret_forms import SHORTEST_PIECE, encode
from .secret_names import NameKind, head_of, secret_start
from .secret_patterns import find_secrets

# Room for the largest private keys.
LONGEST = 8192

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
# Values under these names are served in web pages, or are keys in another sense.
_PUBLIC_NAME = re.compile(
    r"_(?:public|publishable|anon|firebase_api_key|sitekey"
    r"|(?:site|cache|partition|sort|primary|routing|project|object|storage)_key(?=_$))_"
)

_PUBLIC_VALUE = re.compile(
    r"pk_(?:live|test)_|pk\.ey|phc_|sb_publishable_|ssh-|-----BEGIN|0x[\da-fA-F]{40}$"
)
_REFERENCE = re.compile(
    r"\$\{\w+[^{}]{0,200}\}|\$\([\w-]+(?: [^()]{0,200})?\)|\{\{[ .\w].{0,200}\}\}|<%.{0,200}%>"
    r"|^(?:\$[A-Z][A-Z\d_]+|\$[a-z_]+|%\w+%|<[\w .:|-]+>|[\[{][\w .-]+[\]}])$"
    r"|^(?:ENC\[|encrypted:|arn:|[a-z][a-z\d+.-]*://)|crenel_placeholder_"
)
_ELIDED = re.compile(r"x{5}|X{4}|\*{5}|\.{3}$|\.{3}\w{0,6}$|…|EXAMPLE")
_TIME_OR_ADDRESS = re.compile(r"\d{4}-\d\d-\d\d[\d.:T+Z -]*|\d+(?:[.:]\d+)+|\d{1,10}[a-z]{1,7}")
_PATH = re.compile(
    r"(?:~|\.{1,2}|[A-Z]:|/Users)[/\\].*|(?:/[a-z\d_.-]+)+/?"
    r"|[\w./-]+\.(?:json|pem|key|p8|p12|txt|ya?ml)|(?:[a-z\d-]{1,20}[./])+[a-z]{2,5}"
)
_DUMMY = re.compile(
    r"(?i)(?<![a-z\d])(?:your|(?:change|replace)(?:me|this|it)?|insert|enter|paste|generate|here"
    r"|todo|dummy|placeholder|example|sample|random|redacted|insecure)(?![a-z\d])"
)
_STOCK = re.compile(
    r"(?i)(?:p[a@]ssw[o0]rd|passwd|pass|secret|token|key|api|jwt|auth|access|refresh|session|app"
    r"|client|admin|master|root|user|test(?:ing)?|dev(?:elopment)?|local|prod(?:uction)?|default|demo"
    r"|postgres(?:ql)?|mysql|mongo(?:db)?|redis|minio|db|database|super|top|very|strong|secure|long"
    r"|random|string|value|some|this|is|the|my|your|only|for|sk|qwerty|change|me|here|abc(?:def)?"
    r"|1234?5?6?7?8?9?0?|[\W_a1])++"
)
_WORD = re.compile(r"(?!.*[^aeiouy]{5})(?:[A-Z]?[a-z]{1,15})|[A-Z]{1,15}")
_PHRASE = re.compile(r"(?i)[a-z]{1,15}(?:[ ._:/-][a-z]{1,15})+")
_DESCRIBES = re.compile(r"(?:key|secret|token|password)s?")
_STRETCH = re.compile(r"[A-Za-z\d+/]{12,}|[\da-f]{8}(?:-[\da-f]{4}){3}")
_MIXED = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^\s/]+|(?=(?:.*?[!#$%^&*()]){2})\S{16,}")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*+:([^\s/]+)@")
_KEY = re.compile(
    r"-----BEGIN[ A-Z\d]{0,32} PRIVATE KEY(?: BLOCK)?-----((?:(?!-----).)*+)", re.DOTALL
)
_KEY_LINE = re.compile(r"[A-Za-z\d+/]{8,}+=*")
_OPENSSH = "b3BlbnNzaC1rZXktdjE"


def secrets_in(
    name: str, value: str, spelling: str = "", *, among_secrets: bool = False
) -> list[str]:
    """Returns the secrets in a named value: all of it, or parts such as a URL's password.

    `spelling` is the value as a file writes it, with escapes. It is a secret if the value is.
    `among_secrets` is for a file such as `secrets.yaml`, where any name may be a secret's.
    """
    words = [word.lower() for word in _WORDS.findall(name[-100:])]
    if among_secrets and looks_random(value):
        words.insert(0, "secrets")
    if bodies := _KEY.findall(value.replace("\\r", "").replace("\\n", "\n")):
        found = ["\n".join(filter(_is_key_line, body.split())) for body in bodies]
    elif len(value) > LONGEST or _is_public(words, value):
        found = []
    elif (whole := _under_name(words, value)) and not value.startswith(('{"', '["')):
        found = [whole, spelling] if whole == value else [whole]
    else:
        found = [part for part in _parts(name, value) if not _is_ordinary(part)]
    return [each for each in dict.fromkeys(found) if SHORTEST_PIECE <= len(each) <= LONGEST]


def add_variables(variables: Mapping[str, str], known: KnownSecrets) -> None:
    """Adds the secrets in the variables that a run is given."""
    for name, value in variables.items():
        for secret in secrets_in(name, value):
            known.add(secret, SecretName(name, "the environment"))


def is_phrase(value: str) -> bool:
    """Says whether a value is words that code or prose may well have, and so no passphrase."""
    if not _PHRASE.fullmatch(value):
        return False
    words = _WORDS.findall(value.lower())
    is_short = len(words) < 3 or len(value) < 16
    return is_short or "." in value or _DESCRIBES.fullmatch(words[-1]) is not None


def looks_random(value: str) -> bool:
    """Says whether a value has a long stretch that is not made of words."""
    for stretch in _STRETCH.findall(value):
        pieces = _WORDS.findall(stretch)
        if len(set(stretch)) > 7 and len(pieces) > 3 and len("".join(pieces)) < 3.5 * len(pieces):
            return True
    return False


def _is_key_line(line: str) -> bool:
    """Leaves out a key's headers, an example's filling, and what all OpenSSH keys start with."""
    is_digits = _KEY_LINE.fullmatch(line) and not (line.startswith(_OPENSSH) and len(line) <= 70)
    return bool(is_digits) and (looks_random(line) or line.endswith("="))


def _is_public(words: list[str], value: str) -> bool:
    is_named_so = _PUBLIC_NAME.search(f"_{'_'.join(words)}_") and "secret" not in words
    return bool((is_named_so and "://" not in value) or _PUBLIC_VALUE.match(value))


def _under_name(words: list[str], value: str) -> str | None:
    """Returns the value less any scheme, if its name is a secret's or starts with one.

    `API_KEY_PROD` is as good as `API_KEY`. `API_KEY_ADA` needs a value that looks generated.
    """
    name = "_".join(words).upper().encode()
    if not (head := head_of(name)):
        return None
    start = secret_start(name, encode(value))
    if head[1] is NameKind.HINT:
        start = (start or 0) if looks_random(value) or _MIXED.fullmatch(value) else None
    return None if start is None or _is_ordinary(value[start:]) else value[start:]


def _parts(name: str, value: str) -> list[str]:
    """Returns the passwords of URLs, and whatever is a secret by its shape or an inner name."""
    data = encode(value)
    parts = _URL_PASSWORD.findall(value)
    if "dsn" not in name.lower() or "://" not in value:  # Sentry's has a key that is public.
        parts += (data[start:end].decode(errors="replace") for start, end in find_secrets(data))
    return [form for part in parts for form in (unquote(part), part)]


def _is_ordinary(value: str) -> bool:
    if len(set(value)) < 4 or _REFERENCE.search(value) or _ELIDED.search(value):
        return True
    if _PUBLIC_VALUE.match(value) or _PATH.fullmatch(value):
        return True
    if len(lines := value.splitlines()) > 1:  # Each line would be a secret of its own.
        return not all(len(line) < SHORTEST_PIECE or looks_random(line) for line in lines)
    if looks_random(value):
        return False
    patterns = _DUMMY.search, _STOCK.fullmatch, _WORD.fullmatch, _TIME_OR_ADDRESS.fullmatch
    return any(matches(value.strip("'\"")) for matches in patterns)
