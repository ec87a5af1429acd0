"""Puts each question to the user's approver program: JSON in, JSON out."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import cast

import orjson

from ..config.settings import NetworkSettings
from ..control.messages import Question
from ..model.trusted_exec import user_program
from ..util.errors import CrenelError, error_context
from .queue import PendingApproval
from .validation import TEXT_LIMIT, ValidAnswer, fields_of, parse_answer

# An approver may wait for a person, so several run at once; further questions queue.
RUNNING_LIMIT = 8
# An answer is a few short fields.
OUTPUT_LIMIT = 65536


class _Process(asyncio.SubprocessProtocol):
    """One run of the program, in a process group of its own."""

    def __init__(self) -> None:
        self.stdout = b""
        self.stderr = b""
        self.ended = asyncio.Event()
        self._transport: asyncio.SubprocessTransport | None = None
        self._unwanted = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        if self._unwanted:
            self.end()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr = (self.stderr + data)[-OUTPUT_LIMIT:]
        elif len(self.stdout) <= OUTPUT_LIMIT:
            self.stdout += data
        if len(self.stdout) > OUTPUT_LIMIT:
            self.end()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def end(self) -> None:
        self._unwanted = True
        if self._transport:
            if not self.ended.is_set():
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._transport.get_pid(), signal.SIGKILL)
            self._transport.close()


class ExternalApprover:
    """Runs the approver for each pending approval, until its countdown ends in `dismiss`."""

    def __init__(
        self,
        settings: NetworkSettings,
        run_id: str,
        apply: Callable[[PendingApproval, int, ValidAnswer], object],
        failed: Callable[[PendingApproval, str, str], None],
    ) -> None:
        self._settings = settings
        self._context = {
            "run": run_id,
            "name": settings.name,
            "workspace": os.fsencode(settings.project.workspace).decode(errors="replace"),
        }
        self._apply = apply
        self._failed = failed
        self._slots = asyncio.Semaphore(RUNNING_LIMIT)
        self._consulting: dict[PendingApproval, tuple[asyncio.Task[None], _Process]] = {}

    def consult(self, pending: PendingApproval) -> None:
        process = _Process()
        self._consulting[pending] = asyncio.create_task(self._consult(pending, process)), process

    def dismiss(self, pending: PendingApproval) -> None:
        task, process = self._consulting.pop(pending)
        process.end()
        task.cancel()

    async def _consult(self, pending: PendingApproval, process: _Process) -> None:
        try:
            async with self._slots:
                question = pending.question()
                await self._run(process, orjson.dumps(self._context | question) + b"\n")
            self._apply(pending, question["newest"], _parse_output(process.stdout, question))
        except Exception as error:
            if pending in self._consulting:
                self._failed(pending, str(error), process.stderr.decode(errors="replace"))

    async def _run(self, process: _Process, question: bytes) -> None:
        writable = self._settings.writable
        argv, environment = user_program(self._settings.approver, writable)
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: process, *argv, cwd="/", env=environment, start_new_session=True
        )
        stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        if not stdin.is_closing():
            stdin.write(question)
            stdin.close()
        await process.ended.wait()
        if len(process.stdout) > OUTPUT_LIMIT:
            raise CrenelError(f"it wrote more than {OUTPUT_LIMIT} bytes")
        if code := transport.get_returncode():
            raise CrenelError(f"it exited with {code}")


def _parse_output(output: bytes, question: Question) -> ValidAnswer:
    with error_context("its output is not JSON", orjson.JSONDecodeError):
        answer = orjson.loads(output)
    given = fields_of(answer)
    # A misspelt `applies_to` would otherwise allow the whole host.
    if unknown := given.keys() - {field.name for field in fields(ValidAnswer)} - {"topic"}:
        raise CrenelError(f"its answer has the unknown field {min(unknown)[:TEXT_LIMIT]!r}")
    valid = parse_answer(given, by="approver")
    # A program that judges by the host alone must not release what it never looked at.
    if valid.allow and "secrets" in question:
        if "mask" not in given:
            raise CrenelError(
                "to let a secret through, its answer must set `mask` to true or false"
            )
    elif valid.allow and given.get("topic") != (topic := question.get("topic")):
        wanted = f'set `topic` to "{topic}"' if topic else "have no `topic`"
        raise CrenelError(f"to allow this, its answer must {wanted}, as the question does")
    return valid
