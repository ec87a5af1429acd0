"""Parses and formats `secret` rules, which say where a known secret may be sent."""

from typing import Literal, NamedTuple

from ..model.secret_name import SecretName
from ..util.errors import CrenelError, unknown
from .rules import Request, RuleTarget, patterns_over, quoted

type SecretAction = Literal["allow", "mask", "deny"]

# Where several rules cover a secret, the first of these wins.
SECRET_ACTIONS: tuple[SecretAction, ...] = ("deny", "mask", "allow")
EVERY_SECRET = "*"


class SecretRule(NamedTuple):
    """Holds one `secret` rule."""

    action: SecretAction
    name: str
    target: RuleTarget
    source: str = ""
    """Tells apart secrets of one name, such as those of two `.env` files. Empty for all of them."""
    origin: str = ""

    @classmethod
    def parse(cls, words: list[str], origin: str) -> "SecretRule":
        has_source = len(words) == 6 and words[4].lower() == "from"
        if not (len(words) == 4 or has_source) or not all(words):
            raise CrenelError(
                "secret takes an action, one name and one host, as in: "
                'secret allow "STRIPE_KEY" "api.pay.test"'
            )
        action, name, source = words[1].lower(), words[2], words[5] if has_source else ""
        if action not in SECRET_ACTIONS:
            raise unknown("action", action, SECRET_ACTIONS)
        if not (name + source).isprintable():
            raise CrenelError("a secret's name and source must be printable")
        if "*" in source or ("*" in name and name != EVERY_SECRET):
            raise CrenelError('give a secret\'s whole name, or "*" for every secret')
        return cls(action, name, RuleTarget.parse(words[3]), source, origin)

    @property
    def text(self) -> str:
        """Returns the canonical line."""
        line = f'secret {self.action} {quoted(self.name)} "{self.target}"'
        return f"{line} from {quoted(self.source)}" if self.source else line

    @property
    def targets(self) -> tuple[RuleTarget]:
        return (self.target,)

    @property
    def is_exact(self) -> bool:
        """Says whether the line reads back as a rule about this one secret."""
        return all(
            word.isprintable() and "*" not in word and not ('"' in word and "'" in word)
            for word in (self.name, self.source)
        )

    def covers(self, request: Request, secret: SecretName) -> bool:
        return (
            self.name in (secret.name, EVERY_SECRET)
            and self.source in (secret.source, "")
            and self.target.covers_port(request.port)
            and self.target.host in patterns_over(request.host)
        )
