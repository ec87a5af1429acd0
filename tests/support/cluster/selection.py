"""Chooses the tests that run on the cluster, where each run takes seconds.

A shared sandbox test runs there if it is marked `on_cluster`. With CRENEL_TEST_ALL_CLUSTER=1 the
other shared tests do too, and so do the tests that are marked `all_cluster`.
"""

import os

import pytest

_MARKERS = (
    "on_cluster: this shared sandbox test always runs on Kubernetes too",
    "not_on_cluster(reason): this shared sandbox test does not apply to Kubernetes",
    "all_cluster: this test runs only with CRENEL_TEST_ALL_CLUSTER=1",
)


def pytest_configure(config):
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(config, items):
    if os.environ.get("CRENEL_TEST_ALL_CLUSTER"):
        for item in filter(is_on_cluster, items):
            if marker := item.get_closest_marker("not_on_cluster"):
                item.add_marker(pytest.mark.skip(f"not on Kubernetes: {marker.args[0]}"))
    else:
        config.hook.pytest_deselected(items=[*filter(_is_on_request, items)])
        items[:] = [item for item in items if not _is_on_request(item)]


def is_on_cluster(item):
    """Returns whether this is the Kubernetes case of a test that runs on each back end."""
    return hasattr(item, "callspec") and item.callspec.params.get("backend") == "kubernetes"


def _is_on_request(item):
    if is_on_cluster(item) and not item.get_closest_marker("on_cluster"):
        return True
    return item.get_closest_marker("all_cluster") is not None
