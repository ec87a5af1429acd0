"""What a zone's sandbox has: its view of the workspace, its user, and data that lasts."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.backends import containers
from support.fixtures import eventually
from support.service_images import PGDATA, derived_image, postgres_image

# Ends a zone's script: the port tells the run that the script is done.
DONE = "exec /usr/bin/python3 -m http.server 7000 2>/dev/null >&2"


@pytest.fixture
def run_with(crenel, workspace, bubblewrap):
    def run(zones, *arguments, policy=""):
        (workspace / "agent.yaml").write_text(json.dumps({"zones": zones, "policy": policy}))
        done = crenel("run", "--trust", *bubblewrap, *arguments)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def printed(recorded):
    """The lines that a zone printed."""

    def lines(zone, run=None):
        entries = (each for each in recorded("logs", run) if each["zone"] == zone)
        return "\n".join(each["line"] for each in entries).splitlines()

    return lines


def script(text, **more):
    return {"command": ["sh", "-c", f"{text}\n{DONE}"], "listen": [7000], **more}


def in_image(image):
    return {"image": image, "mounts": ["/usr:/usr:ro"]}


def git(workspace, *arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@a.test", *arguments]
    return subprocess.run(command, cwd=workspace, check=True, capture_output=True, text=True).stdout


def test_a_zones_data_lasts_and_main_cannot_read_it(run_with, printed, crenel_home, tmp_path):
    count = "for at in ~/.state /srv/state /tmp; do echo private >> $at/n; wc -l < $at/n; done"
    zones = {"notes": script(count, data=["~/.state", "/srv/state"])}
    run_with(zones, "--", "true")
    search = f"grep -rlsx private /host ~/.state /srv {crenel_home} || echo none"
    done = run_with(zones, "--name=next", f"--mount={tmp_path}:/host:ro", "--", "sh", "-c", search)
    assert printed("notes", "next") == ["2", "2", "1"]
    assert done.stdout == "none\n"
    assert crenel_home.is_relative_to(tmp_path)


@pytest.mark.parametrize("isolate", [[], ["--isolate"]], ids=["shared", "isolated"])
def test_each_zone_has_the_view_of_the_workspace_that_it_asks_for(
    run_with, printed, workspace, skeleton_image, isolate
):
    (workspace / "secret.txt").write_text("denied text")
    (workspace / "plain.txt").write_text("plain text\n")
    (workspace / ".gitignore").write_text("node_modules\n")
    (workspace / "node_modules/left").mkdir(parents=True)
    (workspace / "node_modules/left/index.js").write_text("a dependency\n")
    git(workspace, "init")
    git(workspace, "remote", "add", "origin", "https://me:hunter2hunter2@a.test/r.git")
    git(workspace, "add", "plain.txt")
    git(workspace, "commit", "-m", "first")
    look = f"""
        cd {workspace} 2>/dev/null || cd /app 2>/dev/null || echo no workspace
        cat plain.txt node_modules/left/index.js secret.txt .git/config 2>/dev/null
        touch "by-$(cat /proc/sys/kernel/hostname)" 2>/dev/null && test -e plain.txt && echo wrote
        touch .git/hooks/mine 2>/dev/null && echo wrote a hook
        echo mine > ~/from-a-zone
    """
    docker = in_image(skeleton_image)
    zones = {
        "blind": script(look),
        "reader": script(look, workspace="ro"),
        "writer": script(look + "git commit -qm second --allow-empty", workspace="rw"),
        "mounter": script(look, mounts=[".:/app:ro"]),
        "root-reader": script(look, workspace="ro", **docker),
        "image-writer": script(look, workspace="rw", **docker),
    }
    zones["writer"]["env"] = {
        f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    main = "ls by-*; ls ~/from-a-zone; git log -1 --format=%s"
    done = run_with(zones, *isolate, "--", "sh", "-c", main, policy="fs deny ./secret.txt")

    assert done.stdout.split() == ["by-image-writer", "by-writer", "second"]
    assert printed("blind") == ["no workspace"]
    for name in zones.keys() - {"blind"}:
        lines = printed(name)
        assert lines[:2] == ["plain text", "a dependency"], name
        assert "denied text" not in str(lines) and "hunter2" not in str(lines), name
        assert ("wrote" in lines) == ("writer" in name), name
    assert "zone image-writer runs as you" in done.stderr
    assert not (workspace / ".git/hooks/mine").exists()
    assert (workspace / "by-writer").exists() != bool(isolate)


ROOT_CHECKS = r"""
import ctypes, os, socket, struct, urllib.request

def refused(name, attempt):
    try:
        attempt()
    except PermissionError:
        print("refused", name)

print(os.getuid(), os.getcwd(), os.environ["HOME"], oct(os.umask(0o22)), socket.gethostname())
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("CapEff")))
refused("raw socket", lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, 1))
refused("device", lambda: os.mknod("/tmp/null", 0o20600, os.makedev(1, 3)))
for task in os.listdir("/proc/1/task"):
    assert ctypes.CDLL(None).ptrace(0x4206, int(task), 0, 0) == -1
refused("init's memory", lambda: open("/proc/1/mem", "rb"))
refused("init's files", lambda: open("/proc/1/fd/0", "rb"))

servers = {}
for path, mode in (("/tmp/open.sock", 0o777), ("/tmp/roots.sock", 0o700)):
    servers[path] = server = socket.socket(socket.AF_UNIX)
    server.bind(path), os.chmod(path, mode), server.listen()
if not os.fork():
    os.setgroups([]), os.setgid(998), os.setuid(999)
    socket.socket(socket.AF_UNIX).connect("/tmp/open.sock")
    refused("root's socket", lambda: socket.socket(socket.AF_UNIX).connect("/tmp/roots.sock"))
    print(urllib.request.urlopen(os.environ["SITE"]).status)
    os._exit(0)
os.wait()
peer = servers["/tmp/open.sock"].accept()[0].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
print("peer", *struct.unpack("3i", peer)[1:])
"""


def test_an_images_root_can_become_another_user_and_no_more(
    run_with, printed, skeleton_image, site
):
    zone = in_image(derived_image(skeleton_image, "WORKDIR /srv")) | {
        "env": {"CHECKS": ROOT_CHECKS, "SITE": f"https://{site.destination}/"},
        "add_hosts": ["a.test:127.0.0.1"],
        "policy": f'net allow_http "{site.destination}"',
    }
    run_with({"box": script('/usr/bin/python3 -uc "$CHECKS"', **zone)}, "--", "true")
    assert printed("box") == [
        "0 /srv / 0o22 box",
        "00000000000005eb",
        *(f"refused {what}" for what in ("raw socket", "device", "init's memory", "init's files")),
        "refused root's socket",
        "200",
        "peer 999 998",
    ]


def database(**more):
    env = {"POSTGRES_PASSWORD": "dev", "POSTGRES_DB": "app"}
    return {"image": postgres_image(), "env": env, "listen": [5432], **more}


def query(text):
    code = (
        "import psycopg, sys, time\n"
        "url = b'postgresql://postgres:dev@db/app'\n"
        # Recovery from a crash may take longer than a run waits for a zone to be idle.
        "while psycopg.pq.PGconn.ping(url) == psycopg.pq.Ping.REJECT: time.sleep(0.1)\n"
        "with psycopg.connect(url.decode()) as db:\n"
        "    print(*db.execute(sys.argv[1]).fetchone())"
    )
    shown = [f"--mount={path}:{path}:ro" for path in {sys.prefix, sys.base_prefix}]
    return [*shown, "--", sys.executable, "-c", code, text]


def test_a_stock_database_keeps_its_data_through_a_stop_and_a_kill(
    run_with, printed, crenel, crenel_home, workspace, engine
):
    (workspace / "seed.sql").write_text("CREATE TABLE runs (n serial, who text);")
    (workspace / "seed.sql").chmod(0o644)
    seed = "./seed.sql:/docker-entrypoint-initdb.d/seed.sql:ro"
    # The image's own VOLUME lies within this folder.
    zones = {"db": database(data=[os.path.dirname(PGDATA)], mounts=[seed])}
    insert = query("INSERT INTO runs DEFAULT VALUES RETURNING n")
    try:
        assert run_with(zones, "--name=first", *insert).stdout == "1\n"
        assert "received fast shutdown request" in str(printed("db", "first"))
        assert "database system is shut down" in printed("db", "first")[-1]

        run = run_with(zones, "-d", "--", "sleep", "600").stdout.strip()
        (live,) = (crenel_home / "live").iterdir()
        refusal = crenel("data", "remove", "-y")
        assert refusal.returncode == 1 and "a run is using it" in refusal.stderr
        metadata = crenel_home / f"runs/run_{live.name}/metadata.json"
        assert run in live.name and containers(engine, live.name)
        os.kill(json.loads(metadata.read_bytes())["pid"], signal.SIGKILL)
        eventually(lambda: not containers(engine, live.name))

        assert run_with(zones, *insert).stdout == "2\n"
        (listed,) = map(json.loads, crenel("data", "--output=json").stdout.splitlines())
        assert (listed["zone"], listed["set"], listed["in_use"]) == ("db", 1, False)
        assert listed["bytes"] > 10_000_000
        assert crenel("data", "remove").returncode == 2
    finally:
        removal = crenel("data", "remove", "-y")
    assert removal.returncode == 0, removal.stderr
    assert crenel("data", "--output=json").stdout == ""


def test_an_images_user_runs_a_zone_unless_it_can_write_the_users_files(
    run_with, workspace, printed, skeleton_image
):
    (workspace / "out").mkdir()
    (workspace / "note").touch()
    zone = in_image(derived_image(skeleton_image, "VOLUME /kept /out/cache", "USER 999:998"))
    show = "id -u; grep ^CapEff /proc/self/status; touch /kept/a /out/made && echo wrote"
    writable = [*zone["mounts"], "./out:/out:rw", "./note:/out/in/note:ro"]
    zones = {"theirs": script(show, **zone), "mine": script(show, **zone | {"mounts": writable})}
    run_with(zones, "--", "true")
    no_capability = "CapEff:\t" + "0" * 16
    assert {"999", no_capability} < {*printed("theirs")} and "wrote" not in printed("theirs")
    assert printed("mine") == [str(os.getuid()), no_capability, "wrote"]
    assert {path.stat().st_uid for path in (workspace / "out").rglob("*")} == {os.getuid()}
