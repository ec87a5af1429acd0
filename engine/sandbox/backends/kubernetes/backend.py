"""Runs a sandbox as a pod. Its files and its relay travel over one exec into the pod's helper."""

import select
import time
from collections.abc import Sequence
from pathlib import Path

from ....guest import pod_paths
from ....guest.protocol import DescribeImage, ImageDescribed
from ....model import guest_paths
from ....model.mount import Mount
from ....process.spawn import expect
from ....record.schema import PodPlacement
from ....util.errors import CrenelError
from ...home import SandboxHome
from ...relay.remote import RemoteLink
from ...transport import HandshakeError, InitConnection
from ...zone_layout import zone_name
from .. import image_config
from ..base import Backend, ImageDefaults
from . import admission, checks, pod_spec
from .cluster import Cluster
from .errors import HelperNotPulled
from .pod import Pod

_ENDED = "the sandbox ended while it was starting"
# Seconds between looks at a pod that is starting.
_LOOK_INTERVAL = 0.2
# Seconds before each new try to pull the helper's image, as the kubelet's own back-off has them.
_PULL_PAUSES = (10, 20, 40)
_JAVA_OPTIONS = "JAVA_TOOL_OPTIONS"


class Kubernetes(Backend):
    replicates = True
    pod: Pod | None = None
    _link: RemoteLink | None = None

    def prepare(self) -> None:
        """Logs in. The API tells nothing of an image, so `connect` completes the attributes."""
        settings = self._settings
        self.image = checks.check_image(settings)
        self.environment = image_config.environment({})
        self._cluster = Cluster.of(settings)
        self.credential_files = self._cluster.credential_files

    def start(self, init: list[str], mounts: list[Mount], live: Path, home: SandboxHome) -> None:
        self._link_in_home(home)
        self._shared = next(mount.source for mount in mounts if mount.target == guest_paths.SHARED)
        self._create()

    def _create(self) -> None:
        settings = self._settings
        self._link = link = RemoteLink("pod_helper", settings.kubernetes.orphan_timeout)
        asked = pod_spec.manifest(settings, link.command, self.replica.mounts)
        zone = zone_name(settings)
        self.pod = pod = Pod(self._cluster, settings.kubernetes, self._run_id, zone, self._progress)
        added = admission.added_variables(asked, pod.create(asked))
        (self._shared / Path(pod_paths.ADDED_VARIABLES).name).write_text("\n".join(added))
        # Only now, since the login has checked for the extra, and the pod starts meanwhile.
        from .exec_socket import PodPeer

        link.start(PodPeer(pod, pod_spec.HELPER))

    def connect(self) -> InitConnection:
        pod, link = self._wait_for_helper()
        with link.announcing(self._progress):
            self.replica.send(link.files)
        link.channel.send(DescribeImage())  # On this, the helper lets the sandbox start.
        pod.wait_for(lambda: select.select([link.channel.socket], [], [], _LOOK_INTERVAL)[0])
        try:
            connection = link.handshake()
        except HandshakeError as error:
            raise CrenelError(str(error) or _ENDED) from None
        self._adopt(expect(connection.channel, ImageDescribed, _ENDED))
        return connection

    def placement(self) -> PodPlacement | None:
        return self.pod.placement() if self.pod else None

    def stop(self) -> None:
        if self._link:
            self._link.stop()

    def remove(self) -> None:
        if self._link:
            self._link.close()
        if self.pod:
            self.pod.delete()

    def _wait_for_helper(self, pauses: Sequence[int] = _PULL_PAUSES) -> tuple[Pod, RemoteLink]:
        pod, link = self.pod, self._link
        assert pod and link
        try:
            pod.wait_for(lambda: link.wait_until_connected(_LOOK_INTERVAL))
        except HelperNotPulled as error:
            if not pauses:
                raise
            self._progress(f"{str(error).splitlines()[0]}. Trying again in {pauses[0]} s")
            self.remove()
            time.sleep(pauses[0])
            self._create()
            return self._wait_for_helper(pauses[1:])
        return pod, link

    def _adopt(self, image: ImageDescribed) -> None:
        """Takes on the image's `ENV` and `WORKDIR`, as the running container shows them."""
        variables = {**self.environment, **image.environment}
        if "JAVA_HOME" in variables:  # It is too late for a mount over that JDK's own store.
            store = f"-Djavax.net.ssl.trustStore={guest_paths.KEY_STORE}"
            variables[_JAVA_OPTIONS] = f"{store} {variables.get(_JAVA_OPTIONS, '')}".strip()
        self.environment = variables
        self.defaults = ImageDefaults(folder=None if image.folder == "/" else Path(image.folder))


BACKEND = Kubernetes
