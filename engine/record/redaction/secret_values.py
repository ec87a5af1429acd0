"""Judges whether a variable or a setting holds a secret that is worth knowing.

A known secret holds up requests and is replaced wherever it stands, so a default, a dummy or a
word must not become one, whatever its name.
"""

import re
from urllib.parse import unquote

from .secret_forms import SHORTEST_PIECE, encode
from .secret_names import secret_start
from .secret_patterns import find_secrets

# Room for the largest private keys.
LONGEST = 8192

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
# Frameworks put variables with these names into the pages that they serve.
_PUBLIC_NAME = re.compile(r"(?i)(?:^|[_.-])(?:public|publishable|anon|site_?key)(?:$|[_.-]|key)")
# After a secret's name, these words make it the name of something about the secret.
_ABOUT = {
    *("id", "ids", "name", "file", "path", "dir", "url", "uri"),
    *("endpoint", "host", "domain", "type", "header", "prefix", "arn", "region"),
    *("user", "username", "email", "algorithm", "ttl", "expiry", "expires", "expiration"),
    *("issuer", "audience", "version", "provider"),
}
# Under these names, only a value that looks random is a secret.
_VAGUE = {"key", "keys", "salt", "pat", "pw", "pwd", "pass", "secrets", "tokens", "seed", "pepper"}

_PUBLIC_VALUE = re.compile(r"pk_(?:live|test)_|pk\.ey|phc_|sb_publishable_|ssh-|-----BEGIN")
_NO_VALUE = re.compile(
    r"(?i)\$\{|\$\(|\{\{|^\$[a-z_]+\d?$|^%\w+%$|^<.*>$|^\[.*\]$|^ENC\[|^encrypted:"
    r"|crenel_placeholder_|x{5}|\*{3}|\.{3}|…|^[a-z][a-z\d+.-]*://|^arn:"
    r"|^[\d.:T+Z -]{0,11}$|^\d{4}-\d\d-\d\d[\d.:T+Z -]*$"
)
_PATH = re.compile(r"(?:~|\.{1,2}|[A-Z]:)[/\\].*|(?:/[a-z\d_.-]+)+/?|[\w./-]+\.[a-z][a-z\d]{1,4}")
_DUMMY = re.compile(
    r"(?i)(?<![a-z])(?:your|(?:change|replace)(?:me|this|it)?|insert|enter|paste|put|generate|here"
    r"|todo|dummy|placeholder|example|sample|redacted|insecure|not.?(?:a.?)?(?:real|set|secret))"
    r"(?![a-z])"
)
_STOCK = re.compile(
    r"(?i)(?:p[a@]ssw[o0]rd|passwd|pass|secret|token|key|api|jwt|auth|access|refresh|session|app"
    r"|client|admin|root|user|test(?:ing)?|dev(?:elopment)?|local|prod(?:uction)?|default|demo"
    r"|postgres(?:ql)?|mysql|mongo(?:db)?|redis|minio|db|database|super|top|very|strong|secure|long"
    r"|random|string|value|some|this|is|the|my|your|only|for|sk|qwerty|change|me|here|abc(?:def)?"
    r"|1234?5?6?7?8?9?0?|[\W_a1])++"
)
_WORD = re.compile(r"(?!.*[^aeiouy]{5})(?:[A-Z]?[a-z]{1,15})|[A-Z]{1,15}")
_RANDOM = re.compile(r"[A-Za-z\d+/]{16,}|[\da-f]{8}(?:-[\da-f]{4}){3}|[!-~]{20,}")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*+:([^\s/]+)@")
_KEY = re.compile(
    r"-----BEGIN[ A-Z\d]{0,32} PRIVATE KEY(?: BLOCK)?-----((?:(?!-----).)*+)", re.DOTALL
)
_KEY_LINE = re.compile(r"(?<!\S)[A-Za-z\d+/]{16,}+=*+(?!\S)")


def secrets_in(name: str, value: str, spelling: str = "") -> list[str]:
    """Returns the secrets in a named value: all of it, or parts such as a URL's password.

    `spelling` is the value as a file writes it, with escapes. It is a secret if the value is.
    """
    if bodies := _KEY.findall(value.replace("\\r", "").replace("\\n", "\n")):
        found = ["\n".join(_KEY_LINE.findall(body)) for body in bodies]
    elif len(value) > LONGEST or _is_public(name, value):
        found = []
    elif (whole := _under_name(name, value)) and not value.startswith(("{", "[")):
        found = [whole, spelling] if whole == value else [whole]
    else:
        found = [part for part in _parts(name, value) if not _is_ordinary(part)]
    return [each for each in dict.fromkeys(found) if SHORTEST_PIECE <= len(each) <= LONGEST]


def looks_random(value: str) -> bool:
    """Says whether a value has a long stretch that is not made of words."""
    for stretch in _RANDOM.findall(value):
        pieces = _WORDS.findall(stretch)
        if len(set(stretch)) > 7 and len(pieces) > 3 and len("".join(pieces)) < 3.5 * len(pieces):
            return True
    return False


def _is_public(name: str, value: str) -> bool:
    is_named_so = _PUBLIC_NAME.search(name) and "secret" not in name.lower() and "://" not in value
    return bool(is_named_so or _PUBLIC_VALUE.match(value))


def _under_name(name: str, value: str) -> str | None:
    """Returns the value less any scheme, if its name is a secret's, as `API_KEY_PROD` is."""
    words = _WORDS.findall(name[-100:])
    while words and words[-1].lower() not in _ABOUT:
        start = secret_start(f"_{'_'.join(words)}".upper().encode(), encode(value))
        if start is not None or (words[-1].lower() in _VAGUE and looks_random(value)):
            return None if _is_ordinary(secret := value[start:]) else secret
        words.pop()
    return None


def _parts(name: str, value: str) -> list[str]:
    """Returns the passwords of URLs, and whatever is a secret by its shape or an inner name."""
    data = encode(value)
    parts = _URL_PASSWORD.findall(value)
    if "dsn" not in name.lower() or "://" not in value:  # Sentry's has a key that is public.
        parts += (data[start:end].decode(errors="replace") for start, end in find_secrets(data))
    return [form for part in parts for form in (unquote(part), part)]


def _is_ordinary(value: str) -> bool:
    if len(set(value)) < 4 or _NO_VALUE.search(value) or _PUBLIC_VALUE.match(value):
        return True
    if _PATH.fullmatch(value) and not looks_random(value.rpartition("/")[2]):
        return True
    if looks_random(value):
        return "EXAMPLE" in value
    return bool(_DUMMY.search(value) or _STOCK.fullmatch(value) or _WORD.fullmatch(value))
