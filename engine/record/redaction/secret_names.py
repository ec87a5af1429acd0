"""Defines a secret's name, and which values under it are secrets.

A name is split into words, which give its `NameKind`. A value has a `Look` and a `Place`.
The surer the name and the place, the less the value has to look like a secret.
"""

import re
from enum import Enum, IntEnum, auto
from functools import lru_cache

from .value_looks import SAMPLE_SIZE, WORDS, Look, compiled, look_of


class NameKind(Enum):
    PASSWORD = auto()
    """People choose the value, so it may be a word: `DB_PASSWORD`."""
    SECRET = auto()
    """The name has no other meaning: `apiKey`, `client_secret`."""
    AMBIGUOUS = auto()
    """Code also uses the name for other things: `token`, `pass`, `cookie`."""
    HINT = auto()
    """The name mostly means other things: `key`, `auth`, `token_for_ci`."""


class Place(IntEnum):
    DATA = 0
    """A header, a variable, a query or a flag, which holds nothing but a value."""
    QUOTED = 1
    """A string that is assigned to the name."""
    SETTING = 2
    """Unquoted, on a line that holds only the name and the value."""
    BARE = 3
    """Unquoted elsewhere, where it may be code or prose."""
    BESIDE = 4
    """After the name, with nothing to say that it is the name's value."""


# The least that a value must look like, in the order of `Place`.
_NEEDED = {
    NameKind.PASSWORD: (Look.PHRASE, Look.PHRASE, Look.WORD, Look.MIXED, Look.MIXED),
    NameKind.SECRET: (Look.PHRASE, Look.PHRASE, Look.MIXED, Look.MIXED, Look.RANDOM),
    NameKind.AMBIGUOUS: (Look.PHRASE, Look.MIXED, Look.RANDOM, Look.RANDOM, Look.RANDOM),
    NameKind.HINT: (Look.RANDOM,) * len(Place),
}


def _kinds(kind: NameKind, words: bytes) -> dict[bytes, NameKind]:
    return dict.fromkeys(words.split(), kind)


def _pairs(firsts: bytes, second: bytes) -> bytes:
    return b"".join(b" " + first + second for first in firsts.split())


# These also count at the end of a longer word, as in `PGPASSWORD`.
_ENDINGS = (
    _kinds(
        NameKind.PASSWORD, b"password passwd passphrase passcode storepass keypass sshpass dbpass"
    )
    | _kinds(
        NameKind.SECRET, _pairs(b"api access secret private signing encryption master", b"key")
    )
    | _kinds(
        NameKind.SECRET, _pairs(b"access refresh auth api bearer session security bot", b"token")
    )
    | _kinds(NameKind.SECRET, _pairs(b"client app api jwt consumer webhook session", b"secret"))
    | _kinds(NameKind.AMBIGUOUS, b"secret token")
)
# Each is one word, or two that are joined.
_HEADS = (
    _ENDINGS
    | _kinds(NameKind.PASSWORD, b"requirepass masterauth")
    | _kinds(
        NameKind.SECRET, _pairs(b"account subscription auth license client app shared", b"key")
    )
    | _kinds(NameKind.SECRET, b"authorizationcode usercode devicecode codeverifier authid mnemonic")
    | _kinds(NameKind.AMBIGUOUS, b"pass pwd pw psk jwt authorization cookie sessionid")
    | _kinds(NameKind.HINT, b"key auth credential creds pat salt pepper seed")
)
_IN_QUERIES = _kinds(NameKind.HINT, b"signature code") | _kinds(NameKind.AMBIGUOUS, b"sig")
# After the head, these say which one it is or how it is written.
_QUALIFIERS = frozenset(
    b"prod production staging stage dev development test qa live local old new backup v"
    b" primary secondary value string str data base b encoded plain confirmation".split()
)
# Last in a name, these make it the name of something about a secret.
_ABOUT = frozenset(
    b"id ids name names file path dir url uri endpoint host domain type header prefix arn region"
    b" user username email algorithm ttl expiry expires expiration issuer audience version provider"
    b" hash sha digest checksum fingerprint thumbprint identifier ref chars pattern regex"
    b" algo client address mint model project tenant".split()
)
# Keys and tokens in another sense.
_OPEN = frozenset(
    _pairs(b"public pub publishable cache idempotency socket websocket host", b"key").split()
    + _pairs(b"foreign partition sort row object", b"key").split()
    + _pairs(b"page next continuation max", b"token").split()
)

_WORD_ENDS = b"_-.,=:<>[]( \t\r\n\"'`\\%\x1b12"
CLUES = [
    *b"passw passp passc pw secret token key cookie credential creds auth psk jwt salt".split(),
    *b"sessionid session_id _seed sig= signature= code= user_code device_code".split(),
    *(b"code_verifier", b"mnemonic", b"pepper"),
    # These count only at a word's end: `PASSED` is in each line of a test run.
    *(b"%b%c" % (word, end) for word in (b"pass", b"_pat") for end in _WORD_ENDS),
]
"""Any text that holds a secret's name holds one of these, in lower case."""

_SCHEME = rb"(?i)(?:bearer|basic|digest|token|negotiate|ntlm|api-?key|bot|aws4-hmac-sha256) +"
_LONGEST_NAME = 100


def secret_start(
    name: bytes, value: bytes, place: Place = Place.DATA, in_query: bool = False
) -> int | None:
    """Returns where the secret begins in a named value, after any scheme, or None."""
    if not (head := head_of(name[-_LONGEST_NAME:], in_query)):
        return None
    word, kind = head
    scheme = compiled(_SCHEME).match(value)
    start = scheme.end() if scheme else 0
    is_cookie = word == b"cookie" and compiled(rb"[\w.-]+=[^\s=]").match(value)
    if is_cookie or (scheme and word == b"authorization"):
        place = Place.DATA
    is_sure_name = kind is NameKind.SECRET or word in (b"authorization", b"cookie")
    look = look_of(
        value[start:], kind is NameKind.PASSWORD or (is_sure_name and place is Place.DATA)
    )
    if look < _NEEDED[kind][place]:
        return None
    words = _words(text := value[start : start + SAMPLE_SIZE])
    if place is Place.DATA:  # A placeholder or a variable: `TOKEN=YOUR_TOKEN`, `token=token`.
        stands_in = text.isupper() or text == name or words[:1] == [b"your"]
        repeats_name = look <= Look.WORD and stands_in and word in text.lower()
    elif look is Look.RANDOM:  # An identifier with digits: `key: Ed25519PrivateKey`.
        repeats_name = kind is not NameKind.PASSWORD and place > Place.QUOTED and word in words[1:]
    else:  # A label, a variable or a message: `password: "Enter a password"`.
        repeats_name = look <= Look.WORD and word in words
    return None if repeats_name else start


@lru_cache(4096)
def head_of(name: bytes, in_query: bool = False) -> tuple[bytes, NameKind] | None:
    """Returns the word that makes a name a secret's, as `key` in `API_KEY_PROD`, and its kind."""
    words = [word for word in _words(name) if not word.isdigit()]
    if name == b"PWD":
        return None
    if in_query and words and words[-1] in _IN_QUERIES:
        return words[-1], _kind(words[-2:], name) or _IN_QUERIES[words[-1]]
    is_exact = True
    while words:
        last, before = words[-1], words[-2:-1]
        singular = last if last in _HEADS or last.endswith(b"ss") else last.removesuffix(b"s")
        if kind := _kind([*before, singular], name):
            if b"".join([*before, singular]) in _OPEN:
                return None
            return singular, kind if is_exact and singular == last else NameKind.HINT
        if last in _ABOUT:
            return None
        is_exact &= words.pop() in _QUALIFIERS
    return None


def _kind(words: list[bytes], name: bytes) -> NameKind | None:
    """Returns the kind that a name's last word or two give it."""
    last = words[-1]
    if len(words) > 1 and last in (b"pass", b"pwd", b"pw") and name.isupper():
        return NameKind.PASSWORD
    if kind := _HEADS.get(b"".join(words)) or _HEADS.get(last):
        return kind
    return next((kind for ending, kind in _ENDINGS.items() if last.endswith(ending)), None)


def _words(text: bytes) -> list[bytes]:
    return [word.lower() for word in re.findall(WORDS, text)]
