"""Runs the job in docs/guides/ci.md as GitHub's runner does, with a stand-in for `gh`."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from support.fixtures import CRENEL

GUIDE = Path(__file__).parents[2] / "docs/guides/ci.md"
API_KEY = "made-up-key-0123456789abcdef"


class CiJob:
    def __init__(self, folder, workspace):
        self._workspace, self._programs = workspace, folder / "programs"
        self.artifact, self.comment = folder / "temp/crenel", folder / "comment"
        self.add_program("crenel", f'exec {shlex.join(CRENEL)} "$@"')
        self.add_program(
            "gh", f'[ "$1 $2 $3 $4" = "pr comment 7 --body-file" ] && cp "$5" {self.comment}'
        )
        key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "ed25519"], text=True)
        self.context = {
            "secrets.ANTHROPIC_API_KEY": API_KEY,
            "secrets.CRENEL_SIGNING_KEY": key,
            "vars.CRENEL_TRUST": "",
            "runner.temp": str(folder / "temp"),
            "github.token": "made-up-token",
            "github.event.number": "7",
        }

    def add_program(self, name, script):
        self._programs.mkdir(exist_ok=True)
        (self._programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self._programs / name).chmod(0o755)

    def run(self):
        """Returns the result of each step that has a script, but for the install."""
        workflow = YAML(typ="safe").load(re.search("```yaml\n(.*?)```", GUIDE.read_text(), re.S)[1])
        results = []
        for step in workflow["jobs"]["agent"]["steps"]:
            is_due = step.get("if") == "always()" or not any(each.returncode for each in results)
            if is_due and "run" in step and step["name"] != "Install":
                results.append(self._run_step(step))
            elif "upload-artifact" in step.get("uses", ""):
                assert is_due and self._expanded(step["with"]["path"]) == str(self.artifact)
        return results

    def _run_step(self, step):
        env = {name: self._expanded(value) for name, value in step["env"].items()}
        env["PATH"] = f"{self._programs}:{os.environ['PATH']}"
        return subprocess.run(
            ["bash", "-e", "-c", step["run"]],
            cwd=self._workspace,
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def _expanded(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: self.context[match[1]], text)
