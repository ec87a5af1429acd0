"""Reports the files of secrets of a sandbox whose writes the host's kernel does not see.

The relay sends their content ahead of whatever else it has read. So the supervisor knows a new
secret before it sees any output, command or request that may hold it, even if the file itself never
reaches the host.
"""

from .channel import Message
from .nofollow import read_lines_within
from .protocol import SecretFileContent, SecretWatchBehind, WatchSecretFiles
from .secret_file_names import FILE_LIMIT, SIZE_LIMIT, reading_order
from .secret_watch import SecretWatch


class SecretReports:
    def __init__(self, request: WatchSecretFiles) -> None:
        self._root, self._watch = request.root, SecretWatch(request.root, request.listing)
        self._watch.on_behind = self._note_behind
        self._digests: dict[str, int] = {}
        self._behind: str | None = None

    def take(self) -> list[Message]:
        """Returns what the supervisor must hear before anything that has been read by now."""
        reports: list[Message] = []
        was_behind, paths = self._behind, self._watch.changes()
        for path in sorted(paths, key=reading_order)[: FILE_LIMIT + 1]:
            content, _ = read_lines_within(self._root, path, SIZE_LIMIT)
            if content and hash(content) != self._digests.get(path):
                self._digests[path] = hash(content)
                reports.append(SecretFileContent(path=path, data=content.hex()))
        if self._behind and not was_behind:
            reports.append(SecretWatchBehind(path=self._behind))
        return reports

    def _note_behind(self, path: str) -> None:
        self._behind = path or "."
