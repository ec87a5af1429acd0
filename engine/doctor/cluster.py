"""Tries the cluster that runs would use: the login, the permissions, and then a real pod."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from ..config.settings import KubernetesSettings, Settings
from ..guest import pod_paths
from ..model.trusted_exec import TrustedExecutables
from ..sandbox.backends.base import TrialRun
from ..sandbox.backends.kubernetes import role
from ..sandbox.backends.kubernetes.cluster import Cluster
from ..sandbox.backends.kubernetes.errors import quoted
from ..sandbox.backends.kubernetes.login import Kubeconfig, writable_from
from ..sandbox.relay.guest_code import IMAGE
from ..util.errors import CrenelError
from . import smoke_test
from .setup import Finding

# A person waits for this, and it is time enough to pull an image.
START_PATIENCE = 120


def try_cluster(settings: Settings) -> list[Finding]:
    """Returns the findings up to the first that fails."""
    findings: list[Finding] = []
    for finding in _findings(settings):
        findings.append(finding)
        if finding.status == "fail":
            break
    return findings


def _findings(settings: Settings) -> Iterator[Finding]:
    chosen, folder = settings.kubernetes, settings.project.workspace
    writable = writable_from(folder, settings.mounts)
    subject = "Kubeconfig"
    try:
        cluster = Cluster(Kubeconfig.of_user(chosen.context, folder, writable), chosen.namespace)
        yield Finding("ok", subject, f"context {cluster}, namespace {cluster.namespace}")
        subject = "API server"
        version = cluster.request("GET", "/version").get("gitVersion")
        yield Finding("ok", subject, f"Kubernetes {quoted(version)}")
        subject = "Permissions"
        yield _permissions(subject, role.lacking(cluster))
    except CrenelError as error:
        yield Finding("fail", subject, str(error))
        return
    yield from smoke_test.run_trial("kubernetes", _trial(settings, cluster, writable))


def _permissions(subject: str, lacking: list[role.Permission]) -> Finding:
    if not lacking:
        return Finding("ok", subject, "all that the Role gives")
    detail = f"you may not {role.in_words(lacking)}"
    if lacking == [role.OPTIONAL]:
        detail += ", so Crenel can say less of why a pod is slow to start"
        return Finding("warn", subject, detail, role.ADVICE)
    return Finding("fail", subject, detail, role.ADVICE)


def _trial(settings: Settings, cluster: Cluster, writable: list[Path]) -> TrialRun:
    """Describes a run with the same image and pod settings. It runs none of the image's code."""
    image = settings.image or settings.relay_image or IMAGE
    flags = [f"--image={image}"]
    flags += [f"--memory={settings.memory >> 20}m"] if settings.memory else []
    flags += [f"--cpus={settings.cpus}"] if settings.cpus else []
    patience = min(settings.kubernetes.start_timeout, START_PATIENCE)
    chosen = settings.kubernetes._replace(
        context=cluster.context, namespace=cluster.namespace, start_timeout=patience
    )
    files = os.pathsep.join(cluster.kubeconfig.files)
    return TrialRun(
        flags,
        f"a pod of {image}",
        python=pod_paths.RUN_PYTHON,
        config=config_for(chosen),
        env=TrustedExecutables(writable).env | {"KUBECONFIG": files},
        extra_seconds=patience,
    )


def config_for(chosen: KubernetesSettings) -> str:
    """Returns the line of a config file that gives these settings."""
    keys = chosen._asdict() | {
        "storage": chosen.storage and f"{chosen.storage >> 20}m",
        "memory_request": chosen.memory_request and f"{chosen.memory_request >> 20}m",
        "seccomp_profile": "/".join((chosen.seccomp_profile or {}).values()),
    }
    given = {name: value for name, value in keys.items() if value}
    return f"kubernetes: {json.dumps(given, ensure_ascii=False)}\n"
