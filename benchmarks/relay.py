"""One Docker engine, reached directly and through the relay, as if it were in a VM."""

import statistics
from functools import partial

from support.backends import make_python, make_skeleton
from support.cluster.forwarder import splice
from support.distant_engine import DistantEngine

from . import report, servers
from .timing import in_turns, output, timed

ROUNDS = 5
DOWNLOAD = "a 256 MB download, MB/s"
SCRIPT = """
get() { curl -qfsS -o /dev/null "$@"; }
get $0/1 && get -w '%{speed_download} ' $0/256000000 && get -w '%{time_total} ' "$0/[1000-1200]"
"""


class SplicingEngine(DistantEngine):
    """Forwards to the engine inside the kernel, so that little of this hop is measured."""

    def _copy(self, source, sink, replacements):
        if replacements:
            super()._copy(source, sink, replacements)
        else:
            splice(source, sink)


def relay(scene):
    """Docker, directly and through the relay, which also passes a TCP forwarder"""
    if not (engine := scene.engine()):
        return _judge({})
    python, system = make_python(engine), make_skeleton(engine)
    port = servers.sizes(scene)
    flags = [*scene.allowing(port), "--backend=docker", f"--image={system}", "-m/usr:/usr:ro"]
    scene.configure(f"upstream_ca: {scene.authority.path}\nrelay_image: {python}\n")
    distant = scene.stack.enter_context(SplicingEngine(engine))
    routes = {"direct": [], "relayed": ["env", f"DOCKER_HOST={distant.url}"]}
    measure = partial(_measure, partial(scene.run, flags=flags), f"https://a.test:{port}")
    taken = in_turns({name: partial(measure, it) for name, it in routes.items()}, ROUNDS)
    report.table(taken)
    return _judge(taken[DOWNLOAD])


def _judge(rates):
    report.ratio(rates, "direct", of="relayed", what="download", at_least=0.6)


def _measure(run, url, route):
    speed, *times = map(float, output([*route, *run("sh", "-c", SCRIPT, url)]).split())
    return {
        "a run of true, ms": timed([*route, *run("true")])["ms"],
        DOWNLOAD: speed / 1e6,
        "a small request, median ms": statistics.median(times) * 1000,
    }
