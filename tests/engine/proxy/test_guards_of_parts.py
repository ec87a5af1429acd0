"""A part holds a request or a WebSocket message, asks about it, and answers the client itself."""

import gzip
from dataclasses import dataclass, field

import pytest

from crenel.engine.policy.policy import Verdict
from crenel.engine.policy.topic import Topic
from crenel.engine.proxy.guards import Check, RefusalReply
from crenel.engine.util.errors import CrenelError
from support.websocket_echo import echoed


@dataclass(frozen=True)
class Toll(Topic):
    KIND, VERB, SCOPES = "toll", "pay", ("once",)
    paid: list = field(compare=False)
    reason = "is past the toll"

    def verdict(self, policy, request):
        return Verdict("allow" if self.paid else "ask", None, "it is unpaid")

    def subject(self, request):
        return "the toll"

    def allowed(self):
        self.paid.append(1)
        return self.paid.clear


@dataclass
class TollCheck(Check):
    tracked: object
    paid: list

    async def decide(self, message):
        if message is None or b"toll" in message:
            decision = await self.tracked.decide_topic(Toll(self.paid))
            if not decision.passes:
                raise RefusalReply(decision.trace, 402, b'{"error": "unpaid"}')


def guarded(net, *rules, **fields):
    served, paid = net.proxy(*rules, **fields), []
    served.proxy.add_guard(lambda tracked, _: TollCheck(tracked, paid))
    return served


def test_with_nobody_there_the_part_answers_and_a_late_yes_can_be_undone(net):
    origin = net.origin("a.test")
    served, url = guarded(net, origin), f"https://a.test:{origin.port}/echo"
    packed = ("-H", "Content-Encoding: gzip", "--data-binary", "@-", "-w", " %{http_code}", url)

    def post():
        return served.curl(*packed, input=gzip.compress(b"toll")).stdout

    assert post() == b'{"error": "unpaid"} 402'
    assert served.network()[0]["status"] == 402
    assert [each["data"]["about"] for each in served.events("net.call_denied")] == [Toll.reason]
    assert served.call(served.authorizer.blocked) == []
    with pytest.raises(CrenelError, match="only the scope once"):
        served.answer(scope="run")
    served.answer()
    assert post().endswith(b" 200")
    served.call(served.authorizer.undo)
    assert post().endswith(b" 402")


def test_a_held_request_goes_on_whole_after_a_yes(net):
    origin = net.origin("a.test")
    served = guarded(net, origin, unlisted="ask")
    client = served.start_curl(
        "-d", "toll", "-w", " %{http_code}", f"https://a.test:{origin.port}/echo"
    )
    question = served.question()
    assert (question["topic"], question["verb"], question["scopes"]) == ("toll", "pay", ["once"])
    served.answer()
    assert client.communicate()[0].endswith(b" 200")


def test_a_websocket_message_is_answered_and_the_compressed_connection_goes_on(net):
    sent = ["one two three", "toll four five six", "four five six"]
    replies, arrived = echoed(lambda host: guarded(net, f'net allow_http "{host}"'), sent)
    assert replies == [sent[0], '{"error": "unpaid"}', sent[2]]
    assert arrived == [sent[0], sent[2]]
