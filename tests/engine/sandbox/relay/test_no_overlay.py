"""An engine on another kernel cannot mount an overlay of this machine's folders."""

from support.layers import make_large, write_files


def test_the_copy_gets_files_of_its_own(sandboxed, workspace, overlays):
    write_files(workspace, {"node_modules/a/index.js": "shown"})
    make_large(workspace / "node_modules")
    first, second = (sandboxed("cat node_modules/a/*", "--isolate") for _ in range(2))
    assert first.stdout == second.stdout == "shown"
    assert "copying node_modules whole" in first.stderr
    assert "node_modules" not in second.stderr
