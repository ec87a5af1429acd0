"""Runs the user's tools beyond the reach of anything that a sandbox has written."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

# A version manager's shim may take seconds on a cold disk.
TIMEOUT = 20


class Outside:
    def __init__(self, writable: Sequence[Path]) -> None:
        self._writable = writable
        env = dict(os.environ)
        if "npm_execpath" in env:
            # `npm run` and `npx` export the project's .npmrc.
            env = {name: value for name, value in env.items() if not name.startswith("npm_")}
        self.env = {name: value for name, value in env.items() if not self._mentions(value)}
        folders = [f for f in os.get_exec_path() if os.path.isabs(f) and not self._within(f)]
        self.env |= {"PATH": os.pathsep.join(folders) or os.devnull, "PWD": "/"}

    def find(self, tool: str) -> str | None:
        found = (shutil.which(tool, path=folder) for folder in os.get_exec_path(self.env))
        return next((path for path in found if path and not self._within(path)), None)

    def ask(self, tool: str, *arguments: str, env: dict[str, str] | None = None) -> tuple[str, str]:
        """Its stdout and stderr; both are empty if the tool is missing or hangs."""
        import subprocess

        if not (program := self.find(tool)):
            return "", ""
        try:
            done = subprocess.run(
                [program, *arguments],
                cwd="/",
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired):
            return "", ""
        return done.stdout, done.stderr

    def _mentions(self, value: str) -> bool:
        paths = [part for part in value.split(os.pathsep) if part.startswith("/")]
        named = any(f"{folder}/" in value for folder in self._writable)
        return named or any(map(self._within, paths))

    def _within(self, path: str) -> bool:
        """Also true of a link that only passes through, since the sandbox can redirect it."""
        steps = [Path(path), *Path(path).parents]
        steps += [step.parent / os.readlink(step) for step in steps if os.path.islink(step)]
        places = {Path(os.path.realpath(step.parent), step.name) for step in steps}
        places.add(Path(os.path.realpath(path)))
        return any(place.is_relative_to(folder) for place in places for folder in self._writable)
