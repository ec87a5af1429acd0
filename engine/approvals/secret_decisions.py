"""Decides the known secrets that a request carries, and records what became of each."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from ..control.summary import SecretUse
from ..model.secret_name import SecretName, shown_name
from ..policy.carried_secrets import SECRETS_NAMED, Carried
from ..policy.rules import Request
from ..policy.secret_rules import SecretAction
from ..record.schema import DecisionTrace
from ..util.text import first_few
from .decision_log import Decision, DecisionLog
from .queue import GAVE_UP
from .secret_log import SecretLog
from .session_rules import SessionRules


class SecretDecision(NamedTuple):
    passes: bool
    masked: frozenset[SecretName]
    """The secrets to overwrite. The rest are sent as they are."""
    trace: DecisionTrace
    """Its `allow_with` has a line for each secret that a rule could let through."""


class SecretDecider:
    def __init__(
        self,
        decide: Callable[[Request], Decision | asyncio.Future[Decision]],
        rules: SessionRules,
        log: DecisionLog,
        on_change: Callable[[], None],
    ) -> None:
        self._decide, self._rules, self._log, self._on_change = decide, rules, log, on_change
        self._uses = SecretLog(log.recorder)
        log.denial_recorders[Carried.KIND] = self._record_denial

    def decide(
        self, request: Request, secrets: Sequence[SecretName], place: str, *, can_mask: bool
    ) -> SecretDecision | asyncio.Future[SecretDecision]:
        """Decides the secrets found in a request whose destination is allowed.

        It never raises, and a future is to be cancelled if the client gives up.
        """
        if not secrets:
            return SecretDecision(True, frozenset(), {})
        known = {*filter(None, self._log.recorder.redactor.known.names.values()), *secrets}
        shared = frozenset(
            name for name, n in Counter(each.name for each in known).items() if n > 1
        )
        carried = Carried(tuple(sorted({*secrets})), place, can_mask, shared)
        request = replace(request, topic=carried)
        decision = self._decide(request)
        asked = carried.undecided(self._rules.policy, request)
        if isinstance(decision, Decision):
            return self._conclude(request, carried, asked, decision)
        return self._conclude_later(request, carried, asked, decision)

    def action(self, request: Request, secret: SecretName) -> SecretAction | None:
        """Returns what the rules say about a secret at the request's destination. It reads them as
        they were at the latest decision, so it costs no system call and never raises."""
        rule = self._rules.policy.secret_rule(request, secret)
        return rule.action if rule else None

    def note(
        self,
        request: Request,
        secrets: Sequence[SecretName],
        outcome: Literal["credential", "stand_in", "sent"],
        place: str,
    ) -> None:
        """Counts secrets that needed no decision. The first time at a destination is an event."""
        for secret in dict.fromkeys(secrets):
            if not self._uses.count_again(request, secret, outcome, place):
                self._uses.record(request, self._log.about(request), secret, outcome, place, {})
                self._on_change()

    def uses(self) -> list[SecretUse]:
        return self._uses.uses()

    def _conclude(
        self, request: Request, carried: Carried, asked: list[SecretName], decision: Decision
    ) -> SecretDecision:
        """Works out which secrets are masked, and records each one that passes."""
        masked = frozenset[SecretName]()
        try:
            if decision.passes and (objection := self._objection(request, carried, asked)):
                decision = self._log.denied(request, objection, hint=True)
            if decision.passes:
                masked = self._record_passing(request, carried, decision)
        except Exception as error:
            decision = self._log.refused(request, "fault", f"the decision failed: {error!r}")
        self._on_change()
        fate = "sent" if decision.passes else "denied"
        names = [
            f"{shown_name(secret)} ({'masked' if secret in masked else fate})"
            for secret in carried.secrets
        ]
        trace = decision.trace | DecisionTrace(carried=first_few(names, SECRETS_NAMED))
        return SecretDecision(decision.passes, masked, trace)

    def _conclude_later(
        self,
        request: Request,
        carried: Carried,
        asked: list[SecretName],
        held: asyncio.Future[Decision],
    ) -> asyncio.Future[SecretDecision]:
        concluded: asyncio.Future[SecretDecision] = held.get_loop().create_future()

        def conclude(_: object) -> None:
            if not concluded.done():
                concluded.set_result(self._conclude(request, carried, asked, held.result()))
            elif not held.cancelled() and held.result().passes:
                self._log.denied(request, DecisionTrace(reason=GAVE_UP))

        held.add_done_callback(conclude)
        concluded.add_done_callback(lambda _: held.cancel())
        return concluded

    def _objection(
        self, request: Request, carried: Carried, asked: list[SecretName]
    ) -> DecisionTrace | None:
        """Returns why the answer about `asked` is not enough, if the rules have changed since."""
        policy = self._rules.policy
        if (verdict := policy.decide(request)).action == "deny":
            return self._rules.trace(verdict)
        if not {*asked}.issuperset(carried.undecided(policy, request)):
            return DecisionTrace(reason="a secret rule was removed while the request waited")
        return None

    def _record_passing(
        self, request: Request, carried: Carried, decision: Decision
    ) -> frozenset[SecretName]:
        """Records each secret as sent or masked, and returns the masked ones."""
        about, masked = self._log.about(replace(request, topic=None)), set[SecretName]()
        policy = self._rules.policy
        for secret in carried.secrets:
            rule, trace = policy.secret_rule(request, secret), decision.trace
            if rule.action == "mask" if rule else decision.masks:
                masked.add(secret)
            if rule:
                trace = trace | self._rules.trace(policy.decide(carried.only(request, secret)))
            outcome = "masked" if secret in masked else "sent"
            self._uses.record(request, about, secret, outcome, carried.place, trace)
        return frozenset(masked)

    def _record_denial(self, request: Request, trace: DecisionTrace) -> None:
        """Records each secret as denied, with its own line of the trace's `allow_with`."""
        carried = request.topic
        assert isinstance(carried, Carried)
        about = self._log.about(replace(request, topic=None))
        for secret in carried.secrets:
            own = trace.copy()
            if own.pop("allow_with", None) and (
                line := self._rules.allow_line(carried.only(request, secret))
            ):
                own["allow_with"] = line
            self._uses.record(request, about, secret, "denied", carried.place, own)
