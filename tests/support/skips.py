"""Makes a skip fail in CI, unless its reason is one that `.ci/run` cannot remove."""

import os

import pytest

ACCEPTED = (
    # The machine's processor, kernel and file systems.
    "x86 assembly",
    "this kernel has no 32-bit calls",
    "needs Linux 7.1",
    "needs Linux 6.5",
    "needs /dev/fuse",
    "needs ext4",
    "needs a tmpfs",
    "needs cgroups that root can write",
    "needs a file system with birth times",
    # Debian 12's git is older than the format.
    "this git has no reftable",
    # The same test runs on bubblewrap.
    "needs a user namespace, which Docker forbids",
    # The test gives the reason.
    "not on Kubernetes: ",
    # Downloads, which are made only when asked for.
    "set CRENEL_TEST_AGENTS",
    "set CRENEL_REKOR_VECTORS",
    "set CRENEL_TEST_BROWSERS",
    "set CRENEL_TEST_PNPM",
    # It would bring half a desktop with it.
    "needs gnome-keyring-daemon",
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_unaccepted((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_unaccepted((yield))


def _failed_if_unaccepted(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if not any(accepted in reason for accepted in ACCEPTED):
            report.outcome, report.longrepr = "failed", f"CI accepts no such skip. {reason}"
    return report
