"""Defines what can go wrong between Crenel and a cluster's API server."""

from ....util.errors import CrenelError
from ....util.text import clip, escape_controls

MESSAGE_LIMIT = 1000


class LoginFailed(CrenelError):
    """The kubeconfig or its exec plugin gave no usable login."""


class Unreachable(CrenelError):
    """The API server did not answer, or cannot serve just now. It may do so on a later try."""


class HelperNotPulled(CrenelError):
    """The helper's image may yet be pulled, but only for a new pod.

    The kubelet has gone on to the sandbox, which cannot start without the helper.
    """


class ApiError(CrenelError):
    """The API server refused a request. `reason` and `message` are those of its `Status`."""

    def __init__(self, text: str, status: int = 0, reason: str = "", message: str = "") -> None:
        super().__init__(text)
        self.status, self.reason, self.message = status, reason, message


def quoted(text: object) -> str:
    """Returns a text from the cluster as one line that is safe to show, less its full stop."""
    return clip(escape_controls(" ".join(str(text).split())), MESSAGE_LIMIT).rstrip(".")
