"""Learns the secrets that a relay finds in its sandbox's files.

The relay puts their content on a channel of its own before it passes on anything that the command
did later. So they are at hand as soon as anything is that may hold them.
"""

from ..guest.channel import Message
from ..guest.protocol import SecretFileContent, SecretWatchBehind, WatchSecretFiles
from ..guest.secret_file_names import SIZE_LIMIT, holds_secrets
from ..sandbox.transport import InitConnection
from ..workspace.secrets.secret_files import SecretFiles
from .channel_reader import ChannelReader


class RelayedSecrets:
    def __init__(self, files: SecretFiles, request: WatchSecretFiles, init: InitConnection) -> None:
        """Has the relay begin to watch. That must come before the command's launch."""
        assert init.secret_files
        self._files = files
        self._reader: ChannelReader = ChannelReader(
            init.secret_files, self._take, lambda: self._reader.stop()
        )
        self.read_all_sent = self._reader.read_all_sent
        self._reader.start()
        init.channel.send_unless_gone(request)

    def _take(self, report: Message) -> None:
        if isinstance(report, SecretWatchBehind):
            self._files.note_behind(report.path)
        elif isinstance(report, SecretFileContent) and _is_within(report.path):
            self._files.add_content(report.path, bytes.fromhex(report.data)[:SIZE_LIMIT])


def _is_within(path: str) -> bool:
    """Says whether a path names a file of secrets in the workspace. Files beside it are read."""
    return holds_secrets(path) and {"", ".", ".."}.isdisjoint(path.split("/"))
