"""Starts init in a pod's sandbox container, in a network namespace that has loopback only.

The pod has no capability. A new user namespace gives init those that it needs, over nothing but
its own new namespaces. Init gets the relay's stream only once it is in them, so a sandbox that is
not closed never learns its command.
"""

import errno
import os
import resource
import socket
import sys

from . import network, pod_paths, privileges, probes

_NAMESPACES = os.CLONE_NEWUSER | os.CLONE_NEWNET | os.CLONE_NEWIPC
_SECOND_STAGE = "import guest.pod_entry as entry; entry.start_init()"
_NO_NAMESPACES = {
    errno.ENOSPC: "the node allows no user namespaces. Raise its sysctl user.max_user_namespaces",
    errno.EINVAL: "the node's kernel or the runtime class has no user namespaces",
}
_BY_SECCOMP = (
    "the container's seccomp profile forbids user namespaces, as RuntimeDefault does. Name a "
    "profile that allows `unshare` as kubernetes.seccomp_profile in config.yaml"
)
_BY_NODE = (
    "the node forbids user namespaces. See its AppArmor or SELinux profile for containers, and its "
    "sysctls kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns"
)


def main() -> None:
    """Enters the namespaces and starts Python again. The arguments are a uid, a gid and `--pids`.

    A process's memory belongs to the user namespace in which it was started. Without the second
    start, init could not look into its own forks, and would still have the cluster's variables.
    """
    uid, gid, most_processes = map(int, sys.argv[1:])
    try:
        if os.getpid() != 1:
            raise OSError("the sandbox shares its process namespace with another container")
        _enter_namespaces(uid, gid)
        if most_processes:  # The kernel counts them for each user namespace.
            resource.setrlimit(resource.RLIMIT_NPROC, (most_processes, most_processes))
        privileges.keep_across_exec()
        python = pod_paths.RUN_PYTHON
        os.execve(python[0], [*python, "-c", _SECOND_STAGE], _image_variables())
    except OSError as error:
        _report(f"the pod cannot be closed, so nothing was run: {error}\n")


def start_init() -> None:
    """Runs init with the relay. Its standard streams lead to the host, not to the node's log."""
    from . import relay

    with _report("\n") as helper:
        stream, errors = socket.recv_fds(helper, 1, 2)[1]
    for number, fd in enumerate((stream, stream, errors)):
        os.dup2(fd, number)
    os.close(stream)
    os.close(errors)
    relay.main()


def _enter_namespaces(uid: int, gid: int) -> None:
    """Makes the pod's user appear as the host's, and brings loopback up."""
    maps = {"uid_map": f"{uid} {os.getuid()} 1", "gid_map": f"{gid} {os.getgid()} 1"}
    try:
        os.unshare(_NAMESPACES)
    except OSError as error:
        reason = _BY_SECCOMP if _has_seccomp_filter() else _BY_NODE
        raise OSError(_NO_NAMESPACES.get(error.errno or 0, reason)) from None
    try:
        for name, text in {"setgroups": "deny", **maps}.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
        network.bring_loopback_up()
    except PermissionError:  # AppArmor may allow the namespace, and deny every capability in it.
        raise OSError(_BY_NODE) from None


def _has_seccomp_filter() -> bool:
    with open("/proc/self/status", "rb") as status:
        return b"\nSeccomp:\t2" in status.read()


def _image_variables() -> dict[str, str]:
    """Returns the container's variables, less those that the kubelet or a webhook has added."""
    with open(pod_paths.ADDED_VARIABLES) as file:
        added = {"HOSTNAME", *file.read().split("\n")}
    return {
        name: value
        for name, value in probes.first_environment().items()
        if name not in added and not name.startswith("KUBERNETES_")
    }


def _report(line: str) -> socket.socket:
    """Tells the helper what is wrong, or by an empty line that the sandbox is closed."""
    helper = socket.socket(socket.AF_UNIX)
    helper.connect(pod_paths.HANDOVER)
    helper.sendall(line.encode())
    return helper
