"""Reads from a pod's status and events why it has not started, or why it has ended."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .cluster import ApiObject
from .errors import quoted
from .pod_spec import HELPER

_PULL_FIX = (
    "Check the name, and that the nodes can reach its registry. A private one needs "
    "kubernetes.pull_secrets"
)
_HELPER_FIX = "That is Crenel's helper: `relay_image` in config.yaml can name another with python3"
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# These say that another try to pull would end the same way.
_LASTING_PULL = re.compile(
    "(?i)not ?found|(manifest|name) unknown|unauthorized|denied|403 Forbidden|x509"
    "|no match|invalid reference|couldn't parse|pull policy of Never"
)
# A registry that limits its rate is waited for. Other failures are final when they have come this
# often, which takes the kubelet a little over a minute.
_RATE_LIMITED = re.compile("QPS exceeded|toomanyrequests|429 Too Many")
_PULL_TRIES = 4
_BUSY_RUNTIME = re.compile("context deadline exceeded|is reserved for|failed to sync")
_DISRUPTIONS = {
    "PreemptionByScheduler": "the pod was preempted by one of higher priority",
    "EvictionByEvictionAPI": "the pod was evicted, as when its node is drained",
    "DeletionByTaintManager": "the pod was evicted, since its node has a taint or is not ready",
    "DeletionByPodGC": "the pod's node has gone",
    "TerminationByKubelet": "the pod was evicted by its node",
}
# The events that tell the same, and outlast the pod.
_DISRUPTION_EVENTS = {
    "Preempted": "PreemptionByScheduler",
    "Preempting": "PreemptionByScheduler",
    "TaintManagerEviction": "DeletionByTaintManager",
    "Evicted": "TerminationByKubelet",
}


class Obstacle(NamedTuple):
    """Says what a pod waits for."""

    text: str
    fix: str = ""
    is_final: bool = False
    """Whether more waiting is of no use."""
    is_retried: bool = False
    """Whether it is a failure, after which the kubelet tries again."""


def containers(pod: ApiObject) -> list[ApiObject]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def is_running(pod: ApiObject, name: str) -> bool:
    return any(each["name"] == name and "running" in each["state"] for each in containers(pod))


def obstacle(pod: ApiObject, events: Sequence[ApiObject]) -> Obstacle:
    """Returns what keeps the pod from starting. `events` are its own, the oldest first."""
    if not pod["spec"].get("nodeName"):
        said = _condition(pod, "PodScheduled").get("message")
        return Obstacle(
            f"the pod has no node yet: {quoted(said)}" if said else "the pod has no node yet",
            "Ask for less with kubernetes.memory_request and cpu_request, check its "
            "node_selector and tolerations, or add a node",
        )
    if found := failed_pull(pod, events):
        return found
    for each in containers(pod):
        waiting = each["state"].get("waiting", {})
        said = quoted(waiting.get("message") or waiting.get("reason"))
        if waiting.get("reason") in _START_FAILURES:
            text = f"the node cannot start the container {quoted(each['name'])}: {said}"
            return Obstacle(text, is_final=not _BUSY_RUNTIME.search(said))
    last: ApiObject = events[-1] if events else {}
    said = quoted(last.get("message", ""))
    if last.get("reason") == "Pulling":
        return Obstacle(f"the node is {said[:1].lower()}{said[1:]}")
    if last.get("type") != "Warning" or last.get("reason") == "FailedScheduling":
        return Obstacle(f"the pod is starting on {quoted(pod['spec']['nodeName'])}")
    text = f"the node cannot start the pod: {said}"
    if re.search("no runtime for|RuntimeHandler .* not supported|unknown runtime", said):
        fix = "Choose nodes that have kubernetes.runtime_class, with kubernetes.node_selector"
        return Obstacle(text, fix, is_final=True)
    return Obstacle(text)


def failed_pull(
    pod: ApiObject, events: Sequence[ApiObject], only: str | None = None
) -> Obstacle | None:
    """Returns the failure to get an image for which a container, or the one named, still waits."""
    for each in containers(pod):
        if "waiting" not in each["state"] or only not in (None, each["name"]):
            continue
        cause, tries = _why_not_pulled(each, events)
        if cause:
            fix = f"{_PULL_FIX}. {_HELPER_FIX}" if each["name"] == HELPER else _PULL_FIX
            text = f"the node cannot pull {quoted(each['image'])}: {cause}"
            is_spent = tries >= _PULL_TRIES and not _RATE_LIMITED.search(cause)
            is_lasting = _LASTING_PULL.search(cause.replace(each["image"], ""))
            return Obstacle(text, fix, is_final=is_spent or bool(is_lasting), is_retried=True)
    return None


def _why_not_pulled(container: ApiObject, events: Sequence[ApiObject]) -> tuple[str, int]:
    """Returns the cause and the number of tries.

    It prefers an event, which comes sooner than the status, and keeps the cause in a back-off.
    """
    start = f'Failed to pull image "{container["image"]}": '
    if failures := [each for each in events if each.get("message", "").startswith(start)]:
        tries = sum(each.get("count", 1) for each in failures)
        return quoted(failures[-1]["message"].removeprefix(start)), tries
    waiting = container["state"]["waiting"]
    if waiting.get("reason") in _PULL_FAILURES:
        return quoted(waiting.get("message") or waiting["reason"]), 1
    return "", 0


def end_reason(pod: ApiObject) -> str | None:
    """Returns why the pod or one of its containers has ended, or None if they all live."""
    status = pod.get("status", {})
    said = quoted(status.get("message", ""))
    if status.get("reason") == "Evicted":
        fix = ". Raise kubernetes.storage" if re.search("(?i)ephemeral|emptydir", said) else ""
        return f"the pod was evicted: {said}{fix}"
    ended = [
        (each["name"], state)
        for each in containers(pod)
        if (state := each["state"].get("terminated"))
        and (state.get("exitCode") or each in status.get("containerStatuses", ()))
    ]
    if any(state.get("reason") == "OOMKilled" for _, state in ended):
        return "the pod ran out of memory. Give it more with --memory"
    is_deleted, has_failed = "deletionTimestamp" in pod["metadata"], status.get("phase") == "Failed"
    disruption = _condition(pod, "DisruptionTarget")
    if disruption.get("status") == "True" and (is_deleted or has_failed or ended):
        return _DISRUPTIONS.get(disruption.get("reason", ""), "the pod was evicted")
    if is_deleted:
        return "the pod was deleted"
    if has_failed and said:
        return f"the pod was ended by its node: {said}"
    # The kubelet goes on to the sandbox when the helper cannot start, and that then fails too.
    if ended and (found := failed_pull(pod, ())):
        return f"{found.text}\n{found.fix}"
    # A container that failed says more than one that followed it.
    for name, state in sorted(ended, key=lambda each: not each[1].get("exitCode")):
        detail = f": {quoted(state['message'])}" if state.get("message") else ""
        code = quoted(state.get("exitCode"))
        detail += f"\n{_HELPER_FIX}" * (name == HELPER and state.get("reason") == "StartError")
        return f"the pod's container {quoted(name)} ended with code {code}{detail}"
    return "the pod has ended" if status.get("phase") in ("Failed", "Succeeded") else None


def reason_it_went(events: Sequence[ApiObject]) -> str:
    """Returns why a pod that no longer exists was deleted."""
    for event in events:
        if reason := _DISRUPTION_EVENTS.get(event.get("reason", "")):
            return _DISRUPTIONS[reason]
    return "the pod was deleted or evicted"  # A drain leaves no event that tells the two apart.


def _condition(pod: ApiObject, kind: str) -> ApiObject:
    conditions: list[ApiObject] = pod.get("status", {}).get("conditions", [])
    return {each["type"]: each for each in conditions}.get(kind, {})
