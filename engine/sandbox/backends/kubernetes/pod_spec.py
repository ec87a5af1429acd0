"""Describes a sandbox's pod. Nothing in it is secret: no variable, command line or file's content.

The helper container runs Crenel's own code, and the sandbox container the user's image. The kubelet
starts them in order and waits for a hook between them, which is a second quicker than an init
container.
"""

import os
from collections.abc import Iterable, Sequence

from ....config.settings import SandboxSettings
from ....guest import pod_paths
from ....util.errors import CrenelError
from ...relay.guest_code import IMAGE
from ...replica import VolumeMount
from ...zone_layout import host_name, runs_as_image_user, zone_name
from .cluster import ApiObject

HELPER, SANDBOX = "helper", "sandbox"
# Stands for root, which a pod never is.
_NOT_ROOT = 65532
# As on Docker. Only what is used takes memory, and it counts towards --memory.
_SHARED_MEMORY = "4Gi"
_FILES, _INIT, _SHM, _ROOT = "files", "init", "shm", "root"

_WAIT_FOR_FILES = f"""\
import os
try: os.mkfifo({pod_paths.START!r})
except FileExistsError: pass
os.open({pod_paths.START!r}, os.O_RDONLY)"""
_ENTER = "import guest.pod_entry as entry; entry.main()"
# These are mounted empty. The image's loader settings must not run code before the sandbox is
# closed. The kubelet copies a termination log into the pod's status, which would be a way out: it
# reads the first mount at that path, and the command can write only to the kubelet's own.
_PRELOAD, _TERMINATION_LOG = "/etc/ld.so.preload", "/dev/termination-log"
_LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT")

# These ask the common webhooks to add no sidecar and no cloud credentials.
_LABELS = {"sidecar.istio.io/inject": "false"}
_ANNOTATIONS = {
    "linkerd.io/inject": "disabled",
    "eks.amazonaws.com/skip-containers": f"{HELPER},{SANDBOX}",
    "azure.workload.identity/skip-containers": f"{HELPER};{SANDBOX}",
}
# Amounts are in bytes, and in thousandths of a CPU. A container that requests nothing gets almost
# no time on a busy node. An agent mostly waits, so it is memory that bounds the pods on a node.
_SANDBOX_REQUESTS = {"memory": 1 << 30, "cpu": 100}
_HELPER_REQUESTS = {"memory": 192 << 20, "cpu": 100}
# The helper has a limit for each resource that the run limits, since a quota may demand that.
_HELPER_LIMITS = {"memory": 1 << 30, "cpu": 1000, "ephemeral-storage": 64 << 20}


def manifest(
    settings: SandboxSettings, helper_command: Sequence[str], mounts: Iterable[VolumeMount]
) -> ApiObject:
    """Returns the pod, less its name and what the settings say of where it is to run."""
    uid, gid = _command_user(settings)
    helper_resources, resources = _resources(settings)
    python, *arguments = helper_command
    python = [python, "-X", f"pycache_prefix={pod_paths.BYTECODE}"]
    helper = {
        "name": HELPER,
        "image": settings.relay_image or IMAGE,
        "command": _literal([*python, *arguments]),
        "lifecycle": {
            "postStart": {"exec": {"command": [*python, "-I", "-S", "-c", _WAIT_FOR_FILES]}}
        },
        "volumeMounts": [
            {"name": _FILES, "mountPath": pod_paths.FILES},
            {"name": _INIT, "mountPath": pod_paths.INIT},
        ],
        "resources": helper_resources,
        "securityContext": _confinement(uid, gid, {"type": "RuntimeDefault"}),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    numbers = map(str, (uid, gid, settings.pids or 0))
    sandbox = {
        "name": SANDBOX,
        "image": settings.image,
        "command": _literal([*pod_paths.RUN_PYTHON, "-c", _ENTER, *numbers]),
        "env": [{"name": name} for name in _LOADER_VARIABLES],
        "volumeMounts": _sandbox_mounts(mounts, as_root=not uid),
        "resources": resources,
        "securityContext": _confinement(uid, gid, settings.kubernetes.seccomp_profile),
        "terminationMessagePath": _TERMINATION_LOG,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "metadata": {"labels": {**_LABELS}, "annotations": {**_ANNOTATIONS}},
        "spec": {
            "containers": [helper, sandbox],
            "volumes": [
                {"name": _FILES, "emptyDir": {}},
                {"name": _INIT, "emptyDir": {}},
                *[{"name": _ROOT, "emptyDir": {}}] * (not uid),
                {"name": _SHM, "emptyDir": {"medium": "Memory", "sizeLimit": _SHARED_MEMORY}},
            ],
            "hostname": host_name(settings),
            "restartPolicy": "Never",
            # With none, an evicted pod would vanish at once, and the reason with it.
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "dnsPolicy": "Default",
        },
    }


def _command_user(settings: SandboxSettings) -> tuple[int, int]:
    """Returns the user and the group that the command has."""
    if not runs_as_image_user(settings):
        return os.getuid(), os.getgid()
    user, _, group = (settings.user or "").partition(":")
    return int(user), int(group)


def _confinement(uid: int, gid: int, seccomp_profile: object) -> ApiObject:
    return {
        "runAsUser": uid or _NOT_ROOT,
        "runAsGroup": gid or _NOT_ROOT,
        "runAsNonRoot": True,
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        **({"seccompProfile": seccomp_profile} if seccomp_profile else {}),
    }


def _resources(settings: SandboxSettings) -> tuple[ApiObject, ApiObject]:
    """Returns the helper's resources and the sandbox's. The helper never requests more."""
    chosen = settings.kubernetes
    limits = _amounts(settings.memory, settings.cpus, chosen.storage)
    usual = _HELPER_REQUESTS if zone_name(settings) else _SANDBOX_REQUESTS
    wanted = usual | limits | _amounts(chosen.memory_request, chosen.cpu_request)
    requests = _at_most(wanted, limits)
    helper_limits = {name: _HELPER_LIMITS[name] for name in limits}
    helper_requests = _at_most(_HELPER_REQUESTS, requests)
    return _quantities(helper_requests, helper_limits), _quantities(requests, limits)


def _amounts(memory: int | None, cpus: float | None, storage: int | None = None) -> dict[str, int]:
    given = {"memory": memory, "cpu": round((cpus or 0) * 1000), "ephemeral-storage": storage}
    return {name: amount for name, amount in given.items() if amount}


def _at_most(amounts: dict[str, int], bounds: dict[str, int]) -> dict[str, int]:
    return {name: min(amount, bounds.get(name, amount)) for name, amount in amounts.items()}


def _quantities(requests: dict[str, int], limits: dict[str, int]) -> ApiObject:
    return {
        kind: {name: f"{amount}{'m' * (name == 'cpu')}" for name, amount in amounts.items()}
        for kind, amounts in (("requests", requests), ("limits", limits))
    }


def _sandbox_mounts(mounts: Iterable[VolumeMount], *, as_root: bool) -> list[ApiObject]:
    """Gives root an empty /root: the pod's user could not pass the image's to reach a mount."""
    blank, interfaces = map(os.path.basename, (pod_paths.BLANK, pod_paths.INTERFACES))
    by_target = {
        pod_paths.INIT: _mount(_INIT, "", read_only=True),
        **({"/root": _mount(_ROOT, "", read_only=False)} if as_root else {}),
        "/sys/class/net": _mount(_INIT, interfaces, read_only=True),
        # The runtime's would show the pod's queues, which the helper and any sidecar have too.
        "/dev/mqueue": _mount(_INIT, "no-queues", read_only=True),
        "/dev/shm": _mount(_SHM, "", read_only=False),
        **{_text(str(at)): _mount(_FILES, _text(path), read_only=ro) for path, at, ro in mounts},
        **dict.fromkeys((_PRELOAD, _TERMINATION_LOG), _mount(_INIT, blank, read_only=True)),
    }
    return [{"mountPath": target, **mount} for target, mount in by_target.items()]


def _mount(volume: str, path: str, *, read_only: bool) -> ApiObject:
    """Leaves out what is empty or false, as the API server's copy does."""
    fields = {"name": volume, "subPath": path, "readOnly": read_only}
    return {key: value for key, value in fields.items() if value}


def _text(path: str) -> str:
    """Returns the path, unless the API server would replace bytes of it."""
    if os.fsencode(path).decode(errors="replace") != path:
        raise CrenelError(f"a pod cannot have a mount at {path!a}, since that is not UTF-8")
    return path


def _literal(words: Iterable[str]) -> list[str]:
    """Keeps the kubelet from expanding `$(NAME)` in a container's command."""
    return [word.replace("$", "$$") for word in words]
