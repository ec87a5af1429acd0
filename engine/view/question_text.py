"""Words why a request is held and what became of its secrets, alike for every front end."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..control.messages import BodySize, NamedSecret, Preview, Question
from ..control.summary import SecretOutcome, SecretUse
from ..model.secret_name import SecretName, by_source
from ..util.disk_usage import size
from ..util.text import counted

# A line names this many secrets of one file. The request's details and the record name them all.
NAMES_SHOWN = 3

OUTCOMES: dict[SecretOutcome, str] = {
    "denied": "denied for",
    "sent": "sent to",
    "masked": "masked for",
    "stand_in": "placeholder sent to",
    "credential": "credential for",
}


class UseGroup(NamedTuple):
    """Holds the secrets that met the same outcome together, such as those of one `.env`."""

    names: str
    first: SecretUse
    rules: list[str]


def secret_names(secrets: Iterable[NamedSecret | SecretUse], limit: int = NAMES_SHOWN) -> str:
    return by_source((SecretName(each["name"], each["source"]) for each in secrets), limit)


def held_for(question: Question, limit: int = NAMES_SHOWN) -> str:
    """Returns why a request is held, or nothing if it is only that no rule covers its host."""
    if secrets := question.get("secrets"):
        return f"carries {secret_names(secrets, limit)} in its {question.get('place')}"
    if "reason" in question:
        return question["reason"]
    return f"asked by {question['ask_rule']}" if "ask_rule" in question else ""


def asked_text(question: Question) -> str:
    """Returns a question's request in a few words, and why it is held."""
    asked = "raw TCP" if question["kind"] == "tcp" else f"{question['method']} {question['path']}"
    size = f" ({size_text(question['size'])})" if "size" in question else ""
    return ", ".join(filter(None, (asked + size, held_for(question))))


def size_text(body: BodySize) -> str:
    return size(body["bytes"]) + " so far" * (not body["exact"])


def body_title(preview: Preview) -> str:
    """Returns the heading of a preview's body, which says so if there is none to show."""
    if preview["protocol"] == "TCP":
        return "A raw connection: Crenel does not read what it carries"
    noun = "Message" if preview["protocol"] == "WebSocket" else "Body"
    title = f"{noun} ({size_text(preview['size'])})"
    if preview["body"]:
        return title + ", its start" * preview["cut"]
    return f"{title}: none of it can be shown" if preview["cut"] else f"No {noun.lower()}"


def unshown(question: Question, shown: int) -> str:
    """Returns a note on the question's requests that have no preview, or nothing."""
    if not shown:
        return "The request has ended and is no longer kept. The run's record has it"
    rest = question["count"] - shown
    return f"Not shown: {counted(rest, 'further request')} of this question" if rest > 0 else ""


def grouped_uses(uses: Iterable[SecretUse]) -> list[UseGroup]:
    groups: dict[tuple[object, ...], list[SecretUse]] = defaultdict(list)
    for use in uses:
        where = use.get("zone"), use["destination"], use["place"]
        key = use["outcome"], *where, use["count"], *use["cause"]
        groups[key].append(use)
    return [
        UseGroup(secret_names(group), group[0], [*filter(None, (u["allow_with"] for u in group))])
        for group in groups.values()
    ]
