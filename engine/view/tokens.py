"""The tokens of a run's model calls, summed from their spans."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path

import orjson

from ..record.query import DAMAGE
from ..record.schema import TRACES
from .chunks import Chunks

_USAGE = b'"gen_ai.usage.'


class Tokens:
    """A run that has lost its spans has none."""

    def __init__(self, folder: Path) -> None:
        self.input = self.output = 0
        self._chunks = Chunks(folder / TRACES) if (folder / TRACES).exists() else None

    def advance(self) -> bool:
        """Only the line that ends a call has its usage, so no call is counted twice."""
        data = self._chunks.newer()[1] if self._chunks else b""
        for line in BytesIO(data):
            if _USAGE in line:
                with suppress(*DAMAGE):
                    attributes = orjson.loads(line)["attributes"]
                    self.input += attributes.get("gen_ai.usage.input_tokens", 0)
                    self.output += attributes.get("gen_ai.usage.output_tokens", 0)
        return bool(data)

    def close(self) -> None:
        if self._chunks:
            self._chunks.close()
