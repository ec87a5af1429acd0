"""Makes a sandbox's pod, waits for it, tells why it ended, and deletes it."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode

from ....config.kubernetes_values import OWN_PREFIX
from ....config.settings import KubernetesSettings
from ....record.schema import PodPlacement
from ....util.clock import duration
from ....util.errors import CrenelError
from . import orphans, pod_status, role
from .cluster import ApiObject, Cluster
from .errors import ApiError, HelperNotPulled, Unreachable, quoted
from .pod_spec import HELPER

# How long the API server may be away when the pod is to be made. A restart takes less.
CREATE_PATIENCE = 20
# A start that takes less than this needs no explaining, and no events are read for it.
QUIET_SECONDS = 3
# The most that a question about a pod may delay a run's end.
SHORT_TIMEOUT = 3

# Autoscalers would otherwise move the pod to save a node, which ends the run.
_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


class Pod:
    """Stands for one pod. It can be pickled if `progress` can."""

    def __init__(
        self,
        cluster: Cluster,
        settings: KubernetesSettings,
        run_id: str,
        zone: str | None,
        progress: Callable[[str], None],
    ) -> None:
        self.cluster, self._settings, self._run_id = cluster, settings, run_id
        self._progress = progress
        # The random end makes a pod of this name ours, even if the answer to its creation is lost.
        words = re.findall("[a-z0-9]+", f"crenel {run_id[:8]} {zone or ''}".lower())
        self.name = f"{'-'.join(words)[:56].rstrip('-')}-{os.urandom(3).hex()}"
        self.node: str | None = None
        self._path = cluster.pod_path(self.name)
        self._note: orphans.PodNote | None = None
        self._unanswered = 0
        """The number of requests by which the pod may yet come to exist."""
        self._said = ""
        self._ended: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the way to the user's terminal, which another process does not have."""
        return self.__dict__ | {"_progress": str}

    def placement(self) -> PodPlacement:
        cluster = self.cluster
        return PodPlacement(
            context=cluster.context,
            server=cluster.server,
            namespace=cluster.namespace,
            name=self.name,
            node=self.node,
        )

    def create(self, manifest: ApiObject) -> ApiObject:
        """Makes the pod, with the user's settings added. Returns it as the cluster admitted it."""
        self._patiently(self._check_may_delete)
        self._note = orphans.PodNote.of(self.cluster, self._run_id, self.name)
        self._note.save()
        return self._patiently(partial(self._create_or_find, self._completed(manifest)))

    def wait_for[T](self, attempt: Callable[[], T | None]) -> T:
        """Returns the first true result of `attempt`, which is tried once the pod has a node.

        Meanwhile it says what the pod waits for, and raises CrenelError if that is in vain.
        """
        began, limit = time.monotonic(), self._settings.start_timeout
        while True:
            waited = time.monotonic() - began
            try:
                pod = self._look()
            except Unreachable as error:
                found = pod_status.Obstacle(str(error), "Check `kubectl cluster-info`")
            else:
                if not self._ended and self.node and (result := attempt()):
                    return result
                events = self._events() if self._ended or waited > QUIET_SECONDS else ()
                found = pod_status.failed_pull(pod, events, HELPER)
                if found and not found.is_final:
                    raise HelperNotPulled(f"{found.text}\n{found.fix}")
                if self._ended and not found:
                    raise CrenelError(f"nothing was run, since {self._ended}")
                found = found or pod_status.obstacle(pod, events)
            if found.is_final:
                raise CrenelError(f"{found.text}\n{found.fix}".strip())
            if waited > limit:
                text = f"the pod did not start within {duration(limit * 1000)}, and {found.text}"
                fix = f"{found.fix}. " if found.fix else ""
                raise CrenelError(f"{text}\n{fix}To wait longer, set kubernetes.start_timeout")
            if waited > QUIET_SECONDS:
                self._say(found.text + ". It tries again" * found.is_retried)
            # The time that `attempt` has waited counts towards the pause.
            pause = min(waited / 20, 2) if waited > QUIET_SECONDS else 0.05
            time.sleep(max(0, began + waited + pause - time.monotonic()))

    def end_reason(self, wait: float = 0) -> str | None:
        """Returns why the pod has ended. None means that it lives, or that nobody answers.

        The kubelet takes a moment to report an end, so this asks for up to `wait` seconds.
        """
        deadline = time.monotonic() + wait
        while not self._ended:
            with suppress(CrenelError):
                self._look()
            if self._ended or time.monotonic() >= deadline:
                break
            time.sleep(0.2)
        return self._ended

    def delete(self) -> None:
        """Has the pod deleted, by another process if that could take time. It never raises."""
        if not (note := self._note):
            return
        if self.cluster.is_logged_in:
            with suppress(CrenelError):
                note.delete_pod(self.cluster, SHORT_TIMEOUT, may_come=bool(self._unanswered))
        if note.file.exists():
            note.delete_in_background()
        self._note = None

    def _completed(self, manifest: ApiObject) -> ApiObject:
        chosen, given = self._settings, manifest.get("metadata", {})
        own = {"app.kubernetes.io/managed-by": "crenel", f"{OWN_PREFIX}run": self._run_id}
        metadata = {
            "name": self.name,
            "labels": {**given.get("labels", {}), **chosen.labels, **own},
            "annotations": {**_ANNOTATIONS, **given.get("annotations", {}), **chosen.annotations},
        }
        spec = manifest["spec"]
        added = {
            "nodeSelector": {**spec.get("nodeSelector", {}), **chosen.node_selector},
            "tolerations": chosen.tolerations,
            "imagePullSecrets": [{"name": name} for name in dict.fromkeys(chosen.pull_secrets)],
            "runtimeClassName": chosen.runtime_class,
            "priorityClassName": chosen.priority_class,
            "serviceAccountName": chosen.service_account,
        }
        if policy := chosen.pull_policy:
            added["containers"] = [
                each | {"imagePullPolicy": policy} for each in spec["containers"]
            ]
        spec = spec | {name: value for name, value in added.items() if value}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def _patiently[T](self, ask: Callable[[], T]) -> T:
        """Asks until the API server answers, for as long as its restart may take."""
        deadline = time.monotonic() + CREATE_PATIENCE
        while True:
            try:
                return ask()
            except Unreachable as error:
                if time.monotonic() >= deadline:
                    raise CrenelError(
                        f"{error}. Check your network and `kubectl cluster-info`, or choose "
                        "another cluster with --context"
                    ) from None
                self._say(f"{error}. Trying for {CREATE_PATIENCE} s")
            time.sleep(0.5)

    def _check_may_delete(self) -> None:
        """Refuses to make a pod that would be left. Any other permission is missed in time."""
        with suppress(ApiError):  # The request for the pod gets the same answer, or works.
            if role.is_allowed(self.cluster, role.DELETE):
                return
            self.cluster.check_ready()
            if role.DELETE in (lacking := role.lacking(self.cluster)):
                raise CrenelError(
                    f"you may not {role.in_words(lacking)} in the namespace "
                    f"{self.cluster.namespace}. Choose another with --namespace, or {role.ADVICE}"
                )

    def _create_or_find(self, manifest: ApiObject) -> ApiObject:
        self._unanswered += 1
        try:
            pod = self.cluster.request("POST", self.cluster.pod_path(), manifest)
        except ApiError as error:
            self._unanswered -= 1
            if error.reason != "AlreadyExists":
                if self._note and not self._unanswered:
                    self._note.discard()
                    self._note = None
                raise
            pod = self.cluster.request("GET", self._path)
        self._unanswered = 0
        return pod

    def _look(self) -> ApiObject:
        """Returns the pod as it is now, and notes its node and any reason for its end."""
        try:
            pod = self.cluster.request("GET", self._path, timeout=SHORT_TIMEOUT)
        except ApiError as error:
            if error.reason != "NotFound" or self.name not in error.message:
                raise
            self._ended = pod_status.reason_it_went(self._events())
            return {}
        if node := pod["spec"].get("nodeName"):
            self.node = quoted(node)
        self._ended = pod_status.end_reason(pod)
        return pod

    def _events(self) -> list[ApiObject]:
        """Returns the pod's events, the oldest first. They only add detail, so none will do."""
        query = urlencode({"fieldSelector": f"involvedObject.name={self.name}"})
        path = f"/api/v1/namespaces/{self.cluster.namespace}/events?{query}"
        try:
            events: list[ApiObject] = self.cluster.request("GET", path, timeout=SHORT_TIMEOUT)[
                "items"
            ]
        except CrenelError:
            return []
        return sorted(events, key=lambda each: each.get("lastTimestamp") or "")

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._progress(text)
