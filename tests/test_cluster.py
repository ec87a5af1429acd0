"""The tests' cluster is as open as the tests of a closed sandbox assume."""

import sys

from support.cluster.access import NODE_ADDRESS
from support.fixtures import eventually


def test_an_ordinary_pod_has_the_hosts_tools_and_reaches_the_api_server(namespace, system_image):
    script = f"curl -sk https://{NODE_ADDRESS}:6443/readyz && {sys.executable} -c 'import pytest'"
    namespace.kubectl(
        "run", "plain", "--restart=Never", f"--image={system_image}", "--", "sh", "-c", script
    )
    eventually(lambda: namespace.pods()[0]["status"]["phase"] in ("Succeeded", "Failed"), 120)
    ended = namespace.pods()[0]["status"]["phase"], namespace.kubectl("logs", "plain")
    namespace.remove_pods()
    assert ended == ("Succeeded", "ok")
