"""What following a long conversation takes: disk, memory, and CPU time on the proxy's loop."""

import asyncio
import gc
import statistics
import time
import tracemalloc

import orjson

from crenel.engine.llm.decoder import parse
from support.model_server import Reply, message, message_events, sse
from support.model_traffic import Traffic, result, user

from . import report
from .models import seconds_each

TURNS = 1000
PATH = "/v1/messages"
SYSTEM = "".join(
    f"Rule {number}: keep the code plain and the tests real.\n" for number in range(400)
)


def request(history, number):
    """Has what real agents vary: a stamp in the system prompt, and a cache mark that moves."""
    (block,) = history[-1]["content"]
    last = user(block | {"cache_control": {"type": "ephemeral"}})
    system = [{"type": "text", "text": text} for text in (f"cch={number:05x};", SYSTEM)]
    fields = {"model": "m", "system": system, "tools": [{"name": "Bash"}]}
    return orjson.dumps(fields | {"messages": [*history[:-1], last]})


async def loop_turn():
    """Returns the milliseconds that one turn of the loop takes, for which other traffic waits."""
    start = time.process_time()
    await asyncio.sleep(0)
    return (time.process_time() - start) * 1e3


async def call(traffic, body, reply):
    """Returns the time for the request, for each event of the reply, and for each turn between."""
    tap = traffic.tap("POST", PATH)
    tap.sent(body)
    tap.sent_all()
    asking = await loop_turn()
    writing = [await loop_turn()]
    while writing[-1] > 0.1:
        writing.append(await loop_turn())
    tap.responded(200, b"")
    events = []
    for event in map(sse, message_events(reply)):
        tap.received(event)
        events.append(await loop_turn())
    tap.close()
    return asking, events, [*writing, await loop_turn()]


async def measure():
    traffic, history, said, sent = Traffic(), [user("Make the tests pass.")], len(SYSTEM), 0
    asking, events = [], []
    gc.freeze()  # As the supervisor does with its libraries.
    for number in range(TURNS):
        words, command = f"Step {number} looks at the next file. " * 4, f"cat src/{number}.py"
        output = "".join(f"value_{number}_{line} = compute({line})\n" for line in range(30))
        reply = message(Reply([("Bash", {"command": command})], words))
        body = request(history, number)
        times = await call(traffic, body, reply)
        asking.append(times[0])
        events += times[1]
        history += [{"role": "assistant", "content": reply["content"]}]
        history += [user(result(reply["content"][-1], output))]
        said, sent = said + len(words + command + output), sent + len(body)
    traffic.recorder.close(0, "command")
    stored = (traffic.recorder.folder / "conversation.jsonl").stat().st_size
    parsing = seconds_each(lambda: parse(body), 50) * 1e3
    resumed = await call(Traffic(), body, message([]))
    tracemalloc.start()
    await call(fresh := Traffic(), body, message([]))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    fresh.recorder.close(0, "command")

    report.figures("MB", {"sent": sent / 1e6, "said": said / 1e6, "stored": stored / 1e6})
    report.figures("MB", {"the last request": len(body) / 1e6, "memory held for it": held / 1e6})
    report.target("stored / said", stored / said, "x", at_most=2)
    report.target(
        "a streamed event, 99th percentile",
        statistics.quantiles(events, n=100)[-1],
        "ms",
        at_most=2,
    )
    report.figures(
        "ms",
        {
            "a streamed event, median": statistics.median(events),
            "one of the last requests": statistics.median(asking[-50:]),
            "of which parsing its JSON": parsing,
            "the same request, resumed": resumed[0],
            "a slice of writing it, median": statistics.median(resumed[2]),
        },
    )


def turns(_: object) -> None:
    """A conversation of 1,000 turns, shown straight to the tap"""
    asyncio.run(measure())
