"""What 100 known secrets add to a model's request and to an upload, by curl in a real run."""

import os
import statistics
import subprocess
from functools import partial
from pathlib import Path

import orjson

from crenel.engine.record import runs

from . import report, servers
from .timing import in_turns, peak_megabytes

ROUNDS, SECRETS, REQUESTS, UPLOAD = 3, 100, 60, 512 << 20
CLIENT = f"""
send() {{ curl -qfsS -H Expect: "$@"; }}
for body in plain with-secrets; do
    send --json @/data/$body -w '%{{time_total}} ' "https://$0/v1/messages?[1-{REQUESTS}]"; echo
done
send -T /data/upload -w '%{{speed_upload}}\\n' https://$0/ && cat
"""


def secrets(scene):
    """a model's request of 1 MB and an upload of 512 MB, with 100 known secrets and with none"""
    port = servers.sink(scene)
    values = [f"k{os.urandom(8 + number % 20).hex()}" for number in range(SECRETS)]
    dotenv = "".join(f"API_KEY_{number}={value}\n" for number, value in enumerate(values))
    (data := scene.folder / "data").mkdir()
    (data / "plain").write_bytes(_conversation(""))
    (data / "with-secrets").write_bytes(_conversation(dotenv))
    (data / "upload").write_bytes(os.urandom(UPLOAD))
    flags = [*scene.allowing(port), f"--mount={data}:/data:ro"]
    command = scene.run("sh", "-c", CLIENT, f"a.test:{port}", flags=flags)
    subjects = {"none": partial(_measure, command, ""), "known": partial(_measure, command, dotenv)}
    taken = in_turns(subjects, ROUNDS, warm_up=False)
    report.columns(taken)
    for body in ("ms, plain", "ms, holding all"):
        report.target(f"added {body}", taken[body]["known"] - taken[body]["none"], "ms", at_most=5)
    report.ratio(taken["upload MB/s"], "none", of="known", what="upload", at_least=0.8)


def _conversation(last_result):
    """Returns a request whose tool results are this project's own source, and then that text."""
    sources = sorted(Path(runs.__file__).parents[1].rglob("*.py"))
    text = "".join(path.read_text() for path in sources)[:950_000]
    results = [*(text[at : at + 2000] for at in range(0, len(text), 2000)), last_result]
    blocks = [{"type": "tool_result", "tool_use_id": "a", "content": each} for each in results]
    return orjson.dumps({"model": "m", "messages": [{"role": "user", "content": blocks}]})


def _measure(command, dotenv):
    Path(".env").write_text(dotenv)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as run:
        plain, holding, rate = ([*map(float, run.stdout.readline().split())] for _ in range(3))
        if not rate:
            raise SystemExit(run.communicate()[1])
        pid = runs.find(None).metadata["pid"]
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        megabytes = peak_megabytes(pid)
        run.communicate()
    return {
        "ms, plain": statistics.median(plain) * 1000,
        "ms, holding all": statistics.median(holding) * 1000,
        "upload MB/s": rate[0] / 1e6,
        "supervisor CPU s": sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
        "peak MB": megabytes,
    }
