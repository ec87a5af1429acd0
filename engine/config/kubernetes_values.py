"""Reads the values under `kubernetes:`, and checks each as the API server would."""

import re
from collections.abc import Callable
from typing import Any

from ..util.errors import CrenelError, unknown
from . import values
from .values import ValueSource

OWN_PREFIX = "crenel/"
"""Starts the names of the labels and annotations that Crenel sets itself."""

_DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_DNS_NAME = r"(?=[^/]{1,253}(/|$))[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_LABEL_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_TOLERATION_FIELDS = ("key", "operator", "value", "effect", "tolerationSeconds")


def _checked(text: str, pattern: str, kind: str) -> str:
    if not re.fullmatch(pattern, text):
        raise CrenelError(f"{text[:80]!r} is not {kind}")
    return text


def _key(text: str) -> str:
    kind = "a label's name, such as pool or example.com/pool"
    return _checked(text, f"({_DNS_NAME}/)?{_LABEL_WORD}", kind)


def _value(text: str) -> str:
    kind = "a label's value: up to 63 letters and digits, with - _ or . between them"
    return _checked(text, f"({_LABEL_WORD})?", kind)


def _users_key(text: str) -> str:
    if text.startswith(OWN_PREFIX):
        raise CrenelError(f"Crenel sets the names that start with {OWN_PREFIX}. Choose another")
    return _key(text)


def _spelt_as(*choices: str) -> Callable[[str, ValueSource], str]:
    """Returns a reader that takes a choice in any case, and gives it in the API's."""
    spelling = {choice.lower(): choice for choice in choices}

    def read(text: str, _: ValueSource) -> str:
        if text.lower() not in spelling:
            raise unknown("value", text, choices)
        return spelling[text.lower()]

    return read


pull_policy = _spelt_as("Always", "IfNotPresent", "Never")


def context(text: str, _: ValueSource) -> str:
    if len(text) > 1000 or not text.isprintable():
        raise CrenelError("a context's name is 1 to 1000 printable characters")
    return text


def namespace(text: str, _: ValueSource) -> str:
    return checked_namespace(text)


def checked_namespace(text: str) -> str:
    kind = "a namespace: up to 63 lower-case letters and digits, with - between them"
    return _checked(text, _DNS_LABEL, kind)


def object_name(text: str, _: ValueSource) -> str:
    kind = "a Kubernetes name: lower-case letters and digits, with - or . between them"
    return _checked(text, _DNS_NAME, kind)


def node_label(text: str, _: ValueSource) -> tuple[str, str]:
    name, _equals, value = text.partition("=")
    return _key(name), _value(value)


def label(text: str, _: ValueSource) -> tuple[str, str]:
    name, _equals, value = text.partition("=")
    return _users_key(name), _value(value)


def annotation(text: str, _: ValueSource) -> tuple[str, str]:
    name, _equals, value = text.partition("=")
    return _users_key(name), value


def toleration(text: str, source: ValueSource) -> dict[str, Any]:
    """Returns a toleration with the fields that it has in a pod's spec."""
    given = {name: value for name, _, value in (field.partition("=") for field in text.split())}
    if given.keys().isdisjoint(_TOLERATION_FIELDS):
        raise CrenelError(
            "give a toleration as in a pod's spec: {key: pool, value: agents, effect: NoSchedule}"
        )
    for name in given.keys() - {*_TOLERATION_FIELDS}:
        raise unknown("field", name, _TOLERATION_FIELDS)
    readers: dict[str, Callable[[str, ValueSource], object]] = {
        "key": lambda key, _: _key(key),
        "operator": _spelt_as("Equal", "Exists"),
        "value": lambda value, _: _value(value),
        "effect": _spelt_as("NoSchedule", "PreferNoSchedule", "NoExecute"),
        "tolerationSeconds": values.whole_number(0, 999_999_999),
    }
    found = {name: readers[name](value, source) for name, value in given.items() if value}
    if found.get("operator") == "Exists" and "value" in found:
        raise CrenelError("a toleration with `operator: Exists` takes no value")
    if found.get("operator") != "Exists" and "key" not in found:
        raise CrenelError("a toleration needs a key, or `operator: Exists` for every taint")
    return found


def seccomp_profile(text: str, source: ValueSource) -> dict[str, str]:
    """Returns the profile as a pod's spec names it."""
    kind, slash, file = text.partition("/")
    kind = _spelt_as("RuntimeDefault", "Unconfined", "Localhost")(kind, source)
    if (kind == "Localhost") != bool(file) or (slash and not file) or ".." in file.split("/"):
        raise CrenelError(
            "give RuntimeDefault, Unconfined, or Localhost/FILE for a file in the nodes' "
            "seccomp folder"
        )
    return {"type": kind} | ({"localhostProfile": file} if file else {})
