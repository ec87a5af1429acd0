"""A real PostgreSQL server, on a loopback address of its own."""

import os
import random
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from psycopg.rows import dict_row

from support.backends import missing
from support.fixtures import eventually

PASSWORD = "s3cret/p@ss word"
# Below the ports that the kernel hands out, so that it is still free after a restart.
PORT = 25432

_EMPTY = """DO $$ DECLARE name text; BEGIN
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE backend_type = 'client backend' AND pid <> pg_backend_pid();
    FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)' LOOP
        EXECUTE format('DROP SCHEMA %I CASCADE', name);
    END LOOP;
    CREATE SCHEMA public;
    GRANT USAGE ON SCHEMA public TO PUBLIC;
END $$"""


def private_address():
    return "127." + ".".join(str(random.SystemRandom().randint(2, 254)) for _ in range(3))


class Postgres:
    def __init__(self, programs):
        self.address = private_address()
        self._programs = programs
        self._process = None
        # The server refuses to run as root, and pytest's folders are closed to other users.
        self._folder = Path(tempfile.mkdtemp(prefix="crenel-postgres-"))
        self._as = {"user": "nobody"} if os.getuid() == 0 else {}
        (self._folder / "password").write_text(PASSWORD)
        if self._as:
            shutil.chown(self._folder, **self._as)
        options = ["--auth=scram-sha-256", "--pwfile=password", "--username=owner", "--no-sync"]
        command = [programs / "initdb", "-D", "data", "--encoding=UTF8", "--locale=C", *options]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True, **self._as)

    def start(self):
        if self._process:
            return
        place = ["-D", "data", "-h", self.address, "-p", str(PORT), "-k", ""]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._programs / "postgres", *place, "-c", "fsync=off"],
                cwd=self._folder,
                stderr=log,
                **self._as,
            )
        eventually(self._is_ready)

    def stop(self):
        """As in a crash: no transaction is finished, and the next start replays the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)
            self._process = None

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            return Database(self, "postgres").query("SELECT 1")
        except psycopg.OperationalError:
            return False


class Database:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.shown = f"postgresql://{server.address}:{PORT}/{name}"
        self.url = self.url_for("owner")

    def url_for(self, role, password=PASSWORD):
        return self.shown.replace("://", f"://{role}:{quote(password, safe='')}@")

    def connect(self, role="owner"):
        return psycopg.connect(self.url_for(role), autocommit=True, row_factory=dict_row)

    def query(self, statement, *values, role="owner"):
        with self.connect(role) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def count(self, where="true", *values):
        """Of the rows of `audit_log`; 0 until that exists."""
        try:
            return self.query(f"SELECT count(*) FROM audit_log WHERE {where}", *values)[0]["count"]
        except psycopg.errors.UndefinedTable:
            return 0


@pytest.fixture(scope="session")
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not found[0]:
        missing("PostgreSQL's server")
    server = Postgres(Path(found[0]).resolve().parent)
    yield server
    server.remove()


@pytest.fixture
def database(postgres):
    """An empty one. It is used again, since making and removing one costs hundreds of files."""
    postgres.start()
    database = Database(postgres, "postgres")
    database.query(_EMPTY)
    return database
