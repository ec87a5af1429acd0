"""Learns the secrets in the likeliest files of a sandbox that shares no disk with the host.

The relay puts their content on a channel of its own before it passes on anything that the command
did later. So `refresh` finds them at once, as it finds the files themselves on a shared disk.
"""

from ..guest.channel import Message
from ..guest.protocol import SecretFileContent, WatchSecretFiles
from ..sandbox.transport import InitConnection
from ..workspace.secrets.file_reader import SIZE_LIMIT
from ..workspace.secrets.secret_files import SecretFiles
from .channel_reader import ChannelReader


class RelayedSecrets:
    def __init__(self, files: SecretFiles, root: str, init: InitConnection) -> None:
        """Begins to watch. `root` is the workspace's path in the sandbox."""
        assert init.secret_files
        self._files, self._root, self._send = files, root, init.channel.send_unless_gone
        self._watched: list[str] = []
        self._socket = init.secret_files.socket
        self._reader = ChannelReader(init.secret_files, self._take, self._stop)
        self._reader.start()
        self.refresh()

    def refresh(self) -> None:
        """Takes what the relay has sent, and has it watch the files that have turned up since."""
        self._reader.read_all_sent()
        self._files.refresh()
        paths = self._files.likeliest()
        if paths != self._watched and not self._reader.stopped.is_set():
            self._watched = paths
            self._send(WatchSecretFiles(root=self._root, paths=paths, limit=SIZE_LIMIT))

    def close(self) -> None:
        """Keeps the relay from waiting for this end, while the last output is read."""
        self._reader.read_all_sent()
        self._stop()

    def _stop(self) -> None:
        if not self._reader.stopped.is_set():
            self._reader.stop()
            self._socket.close()

    def _take(self, report: Message) -> None:
        if isinstance(report, SecretFileContent) and report.path in self._watched:
            self._files.add_content(report.path, bytes.fromhex(report.data)[:SIZE_LIMIT])
