"""Connects to PostgreSQL, with a time limit on every wait and no password in any error."""

import os
import socket
import threading
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ...util import urls
from ..target import ServiceUnavailable

type TupleCursor = psycopg.Cursor[tuple[Any, ...]]

CONNECT_SECONDS = 10
# For a statement, and for a transaction whose client has gone to sleep holding a lock.
STATEMENT_SECONDS = 50
# A server that is frozen, or whose route has vanished, enforces no limit itself.
ANSWER_SECONDS = 60

# Set for each transaction, since a connection pooler keeps nothing between them.
# A run leaves the outbox once its rows are committed, so a commit must be on the server's disk.
_LIMITS = """SELECT set_config('statement_timeout', %(limit)s, true),
    set_config('idle_in_transaction_session_timeout', %(limit)s, true),
    set_config('synchronous_commit',
        replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""


class Server:
    def __init__(self, connection: psycopg.Connection, shown: str) -> None:
        self._connection = connection
        self.shown = shown

    @contextmanager
    def transaction(self) -> Generator[TupleCursor]:
        connection = self._connection
        with (
            _deadline(connection.fileno()),
            connection.transaction(),
            connection.cursor() as cursor,
        ):
            yield cursor.execute(_LIMITS, {"limit": f"{STATEMENT_SECONDS}s"})


@contextmanager
def connect(url: str) -> Generator[Server]:
    """Connects. Whatever the server refuses raises ServiceUnavailable, also inside the block."""
    try:
        with closing(_open(url)) as connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            yield Server(connection, urls.shown(url))
    except psycopg.Error as error:
        raise ServiceUnavailable(f"{urls.shown(url)}: {_reason(error, url)}") from None


def _open(url: str) -> psycopg.Connection:
    defaults: dict[str, Any] = {"fallback_application_name": "crenel"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = CONNECT_SECONDS
    try:
        options: dict[str, Any] = defaults | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except UnicodeError:
        raise psycopg.ProgrammingError(
            "the URL holds a name or an escape that is not valid"
        ) from None


def _reason(error: psycopg.Error, url: str) -> str:
    if isinstance(error, psycopg.errors.UndefinedTable):
        return "nothing has been shipped to this database. See `crenel export --help`"
    first_line = (error.diag.message_primary or str(error)).strip().partition("\n")[0]
    return " ".join(urls.without(urls.passwords(url), first_line).split()).rstrip(".")


@contextmanager
def _deadline(descriptor: int) -> Generator[None]:
    """Shuts the socket if the block overruns, so that the wait fails as if the server hung up."""
    with socket.socket(fileno=os.dup(descriptor)) as duplicate:

        def hang_up() -> None:
            with suppress(OSError):
                duplicate.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(ANSWER_SECONDS, hang_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
