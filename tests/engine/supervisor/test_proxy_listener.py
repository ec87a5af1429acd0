"""The proxy is loaded ahead of its first request only where that request could pass at once."""

from pathlib import Path

from crenel.engine.record import runs
from support.checkpoints import one_backend
from support.fixtures import eventually


def has_proxy(run):
    return "_brotli" in Path(f"/proc/{runs.find(run).metadata['pid']}/maps").read_text()


@one_backend
def test_only_a_run_that_allows_traffic_loads_the_proxy_ahead(running):
    closed = running("touch ready; exec sleep 60")
    allowing = running("touch ready; exec sleep 60", "--allow=a.test")
    eventually(lambda: has_proxy(allowing))
    assert not has_proxy(closed)
