"""Says in the terminal's title that a request waits, and gives the title back afterwards."""

from ...engine.util.patterns import lazy_pattern
from ...engine.util.text import clip, escape_controls

# tmux's status line shows 21 characters of a title, and a tab fewer.
TITLE_LIMIT = 80

_PUSH, _POP = b"\x1b[22;0t", b"\x1b[23;0t"
_SET = lazy_pattern(rb"\x1b\][02];([^\x07\x1b]*)(?:\x07|\x1b\\)")


class Title:
    """Returns the sequences to write. The command may go on setting a title of its own."""

    def __init__(self) -> None:
        self.wanted = ""
        """Crenel's title, or else empty."""
        self._shown = ""
        self._is_saved = False
        self._commands: bytes | None = None
        """The last title that the command set."""

    def note(self, output: bytes) -> None:
        """Takes output that has been written, whole sequences being in one piece."""
        if b"\x1b]" in output and (titles := _SET.findall(output)):
            self._commands, self._shown = titles[-1], ""

    def update(self) -> bytes:
        if not self.wanted:
            return self.restore()
        if self.wanted == self._shown:
            return b""
        save = b"" if self._is_saved else _PUSH
        self._shown, self._is_saved = self.wanted, True
        return save + _set(clip(escape_controls(self.wanted), TITLE_LIMIT).encode())

    def restore(self) -> bytes:
        """A terminal that keeps no stack of titles takes the empty one to mean its default."""
        if not self._is_saved:
            return b""
        self._shown, self._is_saved = "", False
        return _set(b"") + _POP + (b"" if self._commands is None else _set(self._commands))


def _set(title: bytes) -> bytes:
    return b"\x1b]0;%b\x07" % title
