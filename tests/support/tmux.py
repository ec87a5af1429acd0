"""A tmux server of a test's own. Unlike pyte, it answers the queries that agents send at start."""

import shlex
import subprocess
import time

from support.fixtures import eventually


class Tmux:
    def __init__(self, socket, command, cwd):
        self._tmux = ["tmux", "-f", "/dev/null", "-u", "-S", socket]
        line = f"unset COLUMNS LINES; {shlex.join(map(str, command))}; echo exited $?; cat"
        self._run("new-session", "-d", "-x", "150", "-y", "50", "-c", cwd, line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run("kill-server")

    def _run(self, *words):
        return subprocess.check_output([*self._tmux, *words], text=True)

    def text(self):
        return self._run("capture-pane", "-p", "-J", "-S", "-100")

    def title(self):
        return self._run("display-message", "-p", "#{pane_title}").strip()

    def press(self, *keys):
        self._run("send-keys", *keys)

    def expect(self, text):
        try:
            eventually(lambda: text in self.text())
        except AssertionError:
            raise AssertionError(f"{text!r} is not on the screen:\n{self.text()}") from None

    def answer(self, text, *keys):
        """Waits for a text, and presses keys at a person's pace: agents ignore faster ones."""
        self.expect(text)
        for key in keys:
            time.sleep(1)
            self.press(key)
