"""Reports the likeliest files of secrets from a sandbox that shares no disk with the host.

The relay sends their content ahead of whatever else it has read. So the supervisor knows a new
secret before it sees any output, command or request that may hold it, as it would on a shared disk.
"""

from collections.abc import Iterator

from .nofollow import FileVersion, read_lines_within, version_within
from .protocol import SecretFileContent, WatchSecretFiles


class SecretWatch:
    def __init__(self) -> None:
        self.request = WatchSecretFiles(root="", paths=[], limit=0)
        self._versions: dict[str, FileVersion] = {}
        self._digests: dict[str, int] = {}

    def changes(self) -> Iterator[SecretFileContent]:
        """Yields the files that have changed since the last call. It costs a `stat` for each."""
        root = self.request.root
        for path in self.request.paths:
            version = version_within(root, path)
            if version and (version != self._versions.get(path) or not version[2]):
                self._versions[path] = version
                content, _ = read_lines_within(root, path, self.request.limit)
                if hash(content) != self._digests.get(path):
                    self._digests[path] = hash(content)
                    yield SecretFileContent(path=path, data=content.hex())
