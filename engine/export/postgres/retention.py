"""Expires old runs. The database holds the limit, so that no one machine's setting empties it."""

from .server import Server


def keep_for(server: Server, days: int) -> None:
    with server.transaction() as cursor:
        cursor.execute("UPDATE audit_log_settings SET keep_days = %s", [days])


def prune(server: Server) -> int:
    """Removes the runs that have expired, a batch to a transaction. Returns the rows."""
    total = 0
    while True:
        with server.transaction() as cursor:
            [(removed,)] = cursor.execute("SELECT audit_log_prune()")
        if not removed:
            return total
        total += removed
