"""CI passes over no skip that it could have prevented."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SKIPPING = {
    "test_module.py": "pytest.importorskip('absent_module')",
    "test_marked.py": "@pytest.mark.skip('needs a JDK')\ndef test(): pass",
    "test_inside.py": "def test(): pytest.skip('needs jq')",
    "test_accepted.py": "def test(): pytest.skip('needs Linux 7.1')",
}


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "4 skipped"), ("true", "1 failed, 1 skipped, 2 errors")]
)
def test_only_ci_fails_a_skip(tmp_path, ci, summary):
    for name, code in SKIPPING.items():
        (tmp_path / name).write_text(f"import pytest\n{code}")
    options = ["-psupport.skips", "--disable-plugin-autoload", "--continue-on-collection-errors"]
    variables = os.environ | {"CI": ci, "PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-m", "pytest", *options]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert f" {summary} in " in done.stdout, done.stdout + done.stderr
