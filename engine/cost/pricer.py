"""Prices a run's calls in a child process, since importing the table would stall the proxy.

The child starts with the first call, and ends when its input does, so also with a killed parent.
"""

import asyncio
import gc
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import orjson

from ..model.cost import UserPrice

if TYPE_CHECKING:
    from .prices import PriceAttributes

# The first answer may have to wait until Python has compiled the table.
TIMEOUT = 30


class Pricer:
    def __init__(self, own: Sequence[UserPrice]) -> None:
        self._own = [tuple(price) for price in own]
        self._turn = asyncio.Lock()
        self._child: asyncio.subprocess.Process | None = None
        self.has_failed = False
        """Whether the last question got no answer."""

    async def price(self, call: Mapping[str, Any], at: float) -> "PriceAttributes":
        """Does as `price_call`, in the order of asking. It returns nothing if the child fails."""
        question = orjson.dumps([call, at], option=orjson.OPT_APPEND_NEWLINE)
        async with self._turn:
            for _ in range(2):  # The child may have been killed since its last answer.
                with suppress(OSError, ValueError, RuntimeError):
                    async with asyncio.timeout(TIMEOUT):
                        answer, self.has_failed = await self._ask(question), False
                        return answer
            self.has_failed = True
            return {}

    async def close(self) -> None:
        if child := self._child:
            self._kill()
            await child.wait()

    def _kill(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(ProcessLookupError):
                child.kill()

    async def _ask(self, question: bytes) -> "PriceAttributes":
        try:
            if not self._child:
                question = orjson.dumps(self._own) + b"\n" + question
                self._child = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-I", "-m", __name__),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
            assert self._child.stdin and self._child.stdout
            self._child.stdin.write(question)
            return orjson.loads(await self._child.stdout.readline())
        except BaseException:
            self._kill()  # A late answer must not be taken for the next call's.
            raise


def _serve() -> None:
    gc.disable()  # The table is many objects, and none of them is garbage.
    from .prices import price_call

    gc.freeze()
    gc.enable()
    own = [UserPrice(*fields) for fields in orjson.loads(sys.stdin.buffer.readline())]
    for line in sys.stdin.buffer:
        call, at = orjson.loads(line)
        sys.stdout.buffer.write(orjson.dumps(price_call(call, at, own)) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
