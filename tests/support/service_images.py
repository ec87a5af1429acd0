"""Images that start as stock service images do, made from this machine's own files."""

import hashlib
import io
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from support.backends import _engine, make_image, missing, need

PGDATA = "/var/lib/postgresql/data"

_ENTRYPOINT = Path(__file__).with_name("postgres_entrypoint.sh")
_TOOLS = [
    "bash",
    "cat",
    "chmod",
    "chown",
    "env",
    "grep",
    "id",
    "kill",
    "locale",
    "ls",
    "mkdir",
    "mv",
    "setpriv",
    "sleep",
    "stat",
    "touch",
]
_SERVER = ("postgres", "initdb", "pg_ctl", "psql", "pg_isready", "pgbench")
_STOP = "STOPSIGNAL SIGINT"  # An import cannot set this.
_ACCOUNTS = {
    "passwd": "root:x:0:0::/root:/bin/bash\npostgres:x:999:999::/var/lib/postgresql:/bin/bash\n",
    "group": "root:x:0:\nssl-cert:x:101:postgres\npostgres:x:999:\n",
}


@cache
def postgres_image():
    """Returns the tag of an image that stands in for the official one. It also has `psql`."""
    engine = _engine() or missing("a Docker engine")
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb")] or missing("PostgreSQL's server")
    need("setpriv")
    top = found[0].parents[1]
    recipe = Path(__file__).read_bytes() + _ENTRYPOINT.read_bytes() + bytes(top)
    name = f"crenel-test-postgres-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if made := engine.images.list(name):
        return derived_image(made[0].tags[0], _STOP)
    settings = [
        f"ENV PATH={top}/bin:/bin PGDATA={PGDATA} LANG=C.UTF-8",
        'ENTRYPOINT ["docker-entrypoint.sh"]',
        'CMD ["postgres"]',
        f"VOLUME {PGDATA}",
        "EXPOSE 5432",
    ]
    with tempfile.TemporaryDirectory() as made_here:
        files = _programs(top) | _folders_and_accounts(Path(made_here))
        base = make_image(engine, name, files, {"bin/sh": "bash", "var/run": "../run"}, settings)
    return derived_image(base, _STOP)


def derived_image(base, *instructions):
    """Returns an image that has further instructions, such as `USER postgres`."""
    engine = _engine()
    digest = hashlib.sha256(repr((base, instructions)).encode()).hexdigest()
    name = f"crenel-test-service-{digest[:12]}"
    if not engine.images.list(name):
        dockerfile = io.BytesIO("\n".join([f"FROM {base}", *instructions]).encode())
        engine.images.build(fileobj=dockerfile, tag=name, rm=True, network_mode="none")
    return name


def _programs(top):
    server = [top / "bin" / name for name in _SERVER]
    server += [top / "lib" / name for name in ("plpgsql.so", "dict_snowball.so")]
    tools = {f"bin/{name}": Path(at).resolve() for name in _TOOLS if (at := shutil.which(name))}
    linked = subprocess.run(["ldd", *server, *tools.values()], capture_output=True, text=True)
    libraries = re.findall(r"(/\S+) \(0x", linked.stdout)
    data = [f"/usr/share/postgresql/{top.name}", "/usr/lib/locale/C.utf8"]
    data += ["/usr/share/zoneinfo/UTC", "/usr/share/zoneinfo/GMT"]
    data += ["/usr/share/postgresql/timezonesets"]
    present = (Path(at) for at in (*server, *libraries, *data) if Path(at).exists())
    files = {str(path)[1:]: path.resolve() for path in present}
    return files | tools | {"bin/docker-entrypoint.sh": _ENTRYPOINT}


def _folders_and_accounts(folder):
    files = {}
    for name, text in _ACCOUNTS.items():
        files[f"etc/{name}"] = folder / name
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
    modes = {"run/postgresql": 0o3777, PGDATA[1:]: 0o1777, "docker-entrypoint-initdb.d": 0o755}
    for place, mode in modes.items():
        files[place] = folder / Path(place).name
        files[place].mkdir()
        files[place].chmod(mode)
    return files
