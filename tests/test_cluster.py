"""The tests' cluster is as open as the tests of a closed sandbox assume."""

import sys

from support.cluster.access import NODE_ADDRESS


def test_an_ordinary_pod_has_the_hosts_tools_and_reaches_the_api_server(namespace, system_image):
    script = f"curl -sk https://{NODE_ADDRESS}:6443/readyz && {sys.executable} -c 'import pytest'"
    run = ("run", "plain", "--rm", "--attach", "--quiet", "--restart=Never")
    shown = namespace.kubectl(*run, f"--image={system_image}", "--", "sh", "-c", script)
    assert shown.startswith("ok")
