"""Records what became of each secret on its way out, and counts that for the summary."""

from ..control.summary import SecretOutcome, SecretUse
from ..model.cause import chain_text
from ..model.secret_name import SecretName, shown_name
from ..policy.rules import Request
from ..record import events
from ..record.schema import DecisionTrace
from ..record.writer import Recorder

# Further uses are in the record alone.
USE_LIMIT = 1000

_EVENTS: dict[SecretOutcome, tuple[type[events.SecretSent], str]] = {
    "denied": (events.SecretDenied, "was kept from"),
    "sent": (events.SecretSent, "was sent to"),
    "masked": (events.SecretMasked, "was masked for"),
    "stand_in": (events.SecretReplaced, "was replaced by a placeholder for"),
    "credential": (events.SecretAuthenticated, "was the credential for"),
}


class SecretLog:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._uses: dict[tuple[SecretName, str, SecretOutcome, str], SecretUse] = {}

    def uses(self) -> list[SecretUse]:
        """Lists the uses, the gravest outcome first and then in the order of their first time."""
        order = list(_EVENTS)
        uses = map(self._recorder.in_zone, self._uses.values())
        return sorted(uses, key=lambda use: order.index(use["outcome"]))

    def count_again(
        self, request: Request, secret: SecretName, outcome: SecretOutcome, place: str
    ) -> bool:
        """Counts a use like an earlier one. Returns False, counting nothing, for a first use."""
        if use := self._uses.get((secret, request.destination, outcome, place)):
            use["count"] += 1
        return use is not None

    def record(
        self,
        request: Request,
        about: events.RequestFields,
        secret: SecretName,
        outcome: SecretOutcome,
        place: str,
        trace: DecisionTrace,
    ) -> None:
        name, source = shown = shown_name(secret)
        cause = request.cause.chain if request.cause else []
        if not self.count_again(request, secret, outcome, place) and len(self._uses) < USE_LIMIT:
            self._uses[secret, request.destination, outcome, place] = SecretUse(
                name=name,
                source=source,
                destination=self._recorder.redactor.text(request.destination),
                outcome=outcome,
                place=place,
                cause=cause,
                count=1,
                allow_with=trace.get("allow_with"),
            )
        event, verb = _EVENTS[outcome]
        message = f"{shown} {verb} {request.destination} ({place})"
        self._recorder.event(
            event(
                msg=f"{message}, by {chain_text(cause)}" if cause else message,
                name=name,
                source=source,
                request=about,
                place=place,
                cause=cause,
                trace=trace,
            )
        )
