from support.fixtures import eventually
from support.repositories import git


def test_the_run_ends_when_a_private_mount_is_lost(sandboxed, crenel, workspace, recorded):
    git("init", "-q", workspace)
    git("config", "core.hooksPath", "hooks", cwd=workspace)
    run = sandboxed("echo ready; sleep 600", "-d").stdout.strip()
    try:
        eventually(lambda: recorded("logs"))
        (workspace / "hooks").rmdir()
        assert crenel("wait", run).returncode == 125
    finally:
        crenel("stop", run)
    assert (
        f"dropped the mount that protects {workspace}/hooks" in crenel("logs", "show", run).stdout
    )
