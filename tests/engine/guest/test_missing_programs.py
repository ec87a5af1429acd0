"""The summary names a program of the host that the sandbox lacks, with the rule that shows it."""

import os
import re

import pytest


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def run(crenel, bubblewrap):
    return lambda *flags, script, **options: crenel(
        "run", *bubblewrap, *flags, "--", "sh", "-c", script, **options
    )


@pytest.mark.parametrize("way", ["link", "interpreter", "path"])
def test_the_hint_makes_the_program_run(run, workspace, tmp_path, way):
    tool = program(
        tmp_path / "tool/bin/tool", '#!/bin/sh\ncat "$(dirname "$(realpath $0)")/../lib/data"'
    )
    program(tmp_path / "tool/lib/data", "it ran")
    (workspace / "link").symlink_to(tool)
    program(workspace / "interpreter", f"#!{tool}\n")
    script = str(tool) if way == "path" else f"./{way}"
    failed = run(script=script)
    assert failed.returncode == 127
    (rule,) = re.findall(rf"run {tool} +allow with: (.*)", failed.stderr)
    assert rule == f'fs allow_read "{tmp_path}/tool"'
    again = run(f"--rule={rule}", script=script)
    assert (again.stdout, "refused" in again.stderr) == ("it ran", False)


def test_no_hint_shows_a_general_folder_of_the_home(run, tmp_path):
    tool = program(tmp_path / "home/.local/bin/tool", "#!/bin/sh")
    (tmp_path / "home/.local/lib").mkdir()
    result = run(script=str(tool), env=os.environ | {"HOME": str(tmp_path / "home")})
    assert f'allow with: fs allow_read "{tool}"' in result.stderr


def test_nothing_is_said_of_what_the_host_lacks_or_a_rule_hides(run, workspace, tmp_path):
    program(workspace / "private/tool", "#!/bin/sh")
    (tmp_path / "data").touch()
    script = f"env nowhere; /no/such/tool; {tmp_path}/data; private/tool; echo done"
    result = run('--rule=fs deny "private"', script=script)
    assert result.stdout == "done\n" and "allow_read" not in result.stderr
