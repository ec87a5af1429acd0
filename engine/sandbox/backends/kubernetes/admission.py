"""Checks what a cluster's admission webhooks have made of a pod, before anything is sent to it.

Added variables are kept from the command, and an added container shares nothing with it. Any other
change to the sandbox could open it, and is refused.
"""

from collections.abc import Iterator
from typing import Any

from ....util.errors import CrenelError
from ....util.text import first_few
from .cluster import ApiObject
from .pod_spec import HELPER, SANDBOX

_SHARED_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")
# Each of these runs a program in the container, or shows it something, outside init's control.
_FIXED = (
    "command",
    "args",
    "envFrom",
    "volumeDevices",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "terminationMessagePath",
)


def added_variables(asked: ApiObject, admitted: ApiObject) -> list[str]:
    """Returns the names of the variables that the sandbox's container has from its pod.

    Raises CrenelError if the pod was changed in a way that leaves the sandbox open.
    """
    if changes := [*_changes(asked["spec"], admitted["spec"])]:
        raise CrenelError(
            f"the pod cannot be closed, so nothing was run: the cluster has {first_few(changes)}\n"
            "Exempt Crenel's pods from the admission webhook that does this, by "
            "kubernetes.labels, annotations, service_account or namespace in config.yaml"
        )
    return [*_named(_named(admitted["spec"], "containers")[SANDBOX], "env")]


def _changes(asked: ApiObject, admitted: ApiObject) -> Iterator[str]:
    yield from (f"set {key}" for key in _SHARED_NAMESPACES if admitted.get(key))
    ours, volumes = _named(asked, "volumes"), _named(admitted, "volumes")
    yield from (f"replaced the volume {at}" for at in ours if "emptyDir" not in volumes.get(at, ()))
    containers = _named(admitted, "initContainers") | _named(admitted, "containers")
    for name, container in containers.items():
        if name not in (HELPER, SANDBOX) and ours.keys() & _named(container, "volumeMounts"):
            yield f"given the sandbox's files to the container {name}"
    yield from _sandbox_changes(_named(asked, "containers")[SANDBOX], containers.get(SANDBOX, {}))


def _sandbox_changes(asked: ApiObject, admitted: ApiObject) -> Iterator[str]:
    yield from (f"changed its {key}" for key in _FIXED if admitted.get(key) != asked.get(key))
    wanted, found = _mounts(asked), _mounts(admitted)
    yield from (f"mounted a volume at {at}" for at in found if at not in wanted)
    yield from (f"changed the mount at {at}" for at in wanted if found.get(at) != wanted[at])
    wanted, found = _settings(asked), _settings(admitted)
    yield from (f"changed its {key}" for key in wanted if found.get(key) != wanted[key])


def _settings(container: ApiObject) -> dict[str, Any]:
    return _named(container, "env") | container.get("securityContext", {})


def _mounts(container: ApiObject) -> dict[str, list[object]]:
    keys = ("name", "subPath", "subPathExpr", "readOnly")
    mounts = container.get("volumeMounts", ())
    return {mount["mountPath"]: [mount.get(key) for key in keys] for mount in mounts}


def _named(parent: ApiObject, key: str) -> dict[str, Any]:
    return {entry["name"]: entry for entry in parent.get(key, ())}
