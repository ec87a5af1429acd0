"""Creates the tables that `docs/reference/export.md` describes, and expires old runs.

Rows are only ever added, so a machine needs no right to change or delete one. Of each run the
table always holds a prefix: entries 1 to n, and attestations 1 to m. The database holds the limit
on a run's age, so that no one machine's setting empties it.
"""

from contextlib import suppress

from psycopg import errors, sql

from ..target import ServiceUnavailable
from .server import Server, TupleCursor

VERSION = 1

_TABLES = """
CREATE TABLE audit_log (
    run text COLLATE "C" NOT NULL,
    attestation integer NOT NULL,
    seq bigint NOT NULL,
    "timestamp" timestamptz NOT NULL,
    received timestamptz NOT NULL DEFAULT now(),
    machine text NOT NULL,
    type text NOT NULL,
    action text NOT NULL,
    host text,
    summary text NOT NULL,
    input_summary text,
    output_summary text,
    error text,
    hash text NOT NULL,
    signature text,
    public_key text,
    zone text,
    PRIMARY KEY (run, attestation, seq)
);
CREATE INDEX audit_log_time ON audit_log ("timestamp", run, seq) WHERE attestation = 0;
CREATE INDEX audit_log_type ON audit_log (type, "timestamp", run, seq) WHERE attestation = 0;
CREATE INDEX audit_log_host ON audit_log (host, "timestamp", run, seq) WHERE host IS NOT NULL;
CREATE INDEX audit_log_runs ON audit_log (received) WHERE attestation = 0 AND seq = 1;

CREATE TABLE audit_log_settings (
    version integer PRIMARY KEY,
    keep_days integer NOT NULL DEFAULT 30 CHECK (keep_days > 0)
);
INSERT INTO audit_log_settings (version) VALUES ({version});

-- Removes at most 5000 rows, of runs that have had nothing new for keep_days, and returns how
-- many. A run goes from its end, so a removal that is interrupted leaves a beginning.
-- It acts with its owner's rights: anyone who ships may call it, and none can delete more.
CREATE FUNCTION audit_log_prune() RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = {schema}, pg_temp AS $$
DECLARE
    cutoff timestamptz := now() - make_interval(days => (SELECT keep_days FROM audit_log_settings));
    batch constant integer := 5000;
    removed integer := 0;
    rows integer;
    expired text;
BEGIN
    FOR expired IN
        SELECT run FROM audit_log AS opening
        WHERE attestation = 0 AND seq = 1 AND received < cutoff
            AND cutoff > (SELECT received FROM audit_log WHERE run = opening.run
                AND attestation = 0 ORDER BY seq DESC LIMIT 1)
            AND cutoff > (SELECT received FROM audit_log WHERE run = opening.run
                ORDER BY attestation DESC, seq DESC LIMIT 1)
        ORDER BY received LIMIT 32
    LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(hashtextextended('crenel ' || expired, 0));
        DELETE FROM audit_log WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM audit_log WHERE run = expired
            ORDER BY attestation DESC, seq DESC LIMIT batch - removed));
        GET DIAGNOSTICS rows = ROW_COUNT;
        removed := removed + rows;
        EXIT WHEN removed = batch;
    END LOOP;
    RETURN removed;
END $$;
"""


def lock(cursor: TupleCursor, name: str) -> None:
    """Locks `name`, which is a run's id or `schema`, until the end of the transaction."""
    cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended('crenel ' || %s, 0))", [name])


def prepare(server: Server) -> None:
    with server.transaction() as cursor:
        lock(cursor, "schema")
        query = "SELECT to_regclass('audit_log_settings'), coalesce(current_schema(), 'public')"
        [(exists, schema)] = cursor.execute(query)
        if not exists:
            _create(server, cursor, schema)
        [(version,)] = cursor.execute("SELECT max(version) FROM audit_log_settings")
        lacks_zones = version == VERSION and not has_zones(cursor)
    if version != VERSION:
        raise ServiceUnavailable(
            f"{server.shown}: audit_log has version {version}, and this Crenel writes {VERSION}. "
            "Upgrade Crenel"
        )
    if lacks_zones:
        # Earlier releases name the columns that they write, so the version stays.
        with suppress(errors.InsufficientPrivilege), server.transaction() as cursor:
            cursor.execute("ALTER TABLE audit_log ADD COLUMN IF NOT EXISTS zone text")


def has_zones(cursor: TupleCursor) -> bool:
    """Returns whether the table has the column `zone`, which only its owner can add."""
    columns = cursor.execute("SELECT * FROM audit_log LIMIT 0").description or ()
    return any(column.name == "zone" for column in columns)


def _create(server: Server, cursor: TupleCursor, schema: str) -> None:
    try:
        cursor.execute(sql.SQL(_TABLES).format(version=VERSION, schema=sql.Identifier(schema)))
    except errors.DuplicateTable:
        raise ServiceUnavailable(
            f"{server.shown} has another program's audit_log. Use another database, or make a "
            "schema and add ?options=-csearch_path%3DSCHEMA to the URL"
        ) from None
    except errors.InsufficientPrivilege:
        raise ServiceUnavailable(
            f"{server.shown} has no audit_log, and this role may not create it. Have the "
            "database's owner run `crenel export --postgres URL --keep-days 30`"
        ) from None


def days_kept(server: Server) -> int | None:
    """Returns for how many days the database keeps its runs, or None if it holds none."""
    with server.transaction() as cursor:
        query = "SELECT min(keep_days) FROM audit_log_settings WHERE EXISTS (SELECT FROM audit_log)"
        [(days,)] = cursor.execute(query)
    return days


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
