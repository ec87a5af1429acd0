"""Finds an agent's session among the files in its home, for one whose calls do not name it.

The run's file is the one that holds most of what the run's record holds. The files are a sandbox's
work, so they are only searched, and never parsed.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import orjson

from ..guest.nofollow import open_file
from ..llm.session_ids import SESSION_ID
from ..record.reader import Query, lines_of
from ..record.runs import Run
from ..record.schema import CONVERSATION, DAMAGE, ConversationMessage, Span
from ..util import paths
from ..util.clock import epoch

_ID = re.compile(rb'"sessionId": ?"([^"]{1,64})"')
_INPUT_TOKENS = "gen_ai.usage.input_tokens"
# So many of the last calls, and of the last texts, are looked for.
_MARKS = 20
_MARK_LENGTH = 200
# So many bytes are read from a file's end, and so many files are read.
_TAIL, _FILES = 8 << 20, 200


def session_in_files(run: Run, calls: list[Span], home: Path, pattern: str) -> str | None:
    """Returns the id of the session in which `calls` were made, or None if no file fits."""
    began, ended = epoch(run.metadata["started_at"]), epoch(calls[-1]["end"] or calls[-1]["start"])
    tokens = (call["attributes"].get(_INPUT_TOKENS) for call in calls[-_MARKS:])
    marks = {f'"input":{count},'.encode() for count in tokens if count}
    marks.update(deque(_texts(run, calls[-1]["attributes"].get("thread")), _MARKS))
    delays = {
        file: abs(changed - ended)
        for file in home.glob(pattern)
        if (changed := paths.modified(file)) >= began
    }
    best, most = None, 0
    for file in sorted(delays, key=lambda file: delays[file])[:_FILES]:
        with suppress(OSError):
            session, tail = _read(home, file)
            if SESSION_ID.fullmatch(session) and (held := sum(m in tail for m in marks)) > most:
                best, most = session, held
    return best


def _read(home: Path, file: Path) -> tuple[str, bytes]:
    """Returns the id at a file's start, and the file's end."""
    with paths.closing_fd(open_file(str(home), str(file.relative_to(home)))) as fd:
        found = _ID.search(os.pread(fd, 1024, 0))
        tail = os.pread(fd, _TAIL, max(0, os.fstat(fd).st_size - _TAIL))
    return found[1].decode(errors="replace") if found else "", tail


def _texts(run: Run, thread: object) -> Iterator[bytes]:
    """Yields the start of each prompt and reply of a thread, as JSON writes it."""
    for line in lines_of(run, CONVERSATION, Query(b'"type":"text"')):
        with suppress(*DAMAGE):
            message: ConversationMessage = orjson.loads(line)
            if message["thread"] == thread and message["role"] in ("user", "assistant"):
                for part in message["parts"]:
                    if part["type"] == "text" and part["text"]:
                        yield orjson.dumps(part["text"][:_MARK_LENGTH])[1:-1]
