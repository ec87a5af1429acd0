"""Puts an API server's refusal into words that name the fix."""

import re

from . import role

# Admission controllers say these while they catch up with a new namespace, or with each other.
_PASSING = re.compile(
    "status unknown for quota|Operation cannot be fulfilled on resourcequotas"
    '|serviceaccount "default" not found|not yet ready to handle request'
)
_LACKS_VERB = re.compile(r'User "(.*)" cannot (\w+) resource "([\w/]+)"')

# What the server's message holds, what that means, and what to do.
_KNOWN = (
    (
        r'violates PodSecurity "restricted',
        "the namespace {namespace} enforces Pod Security `restricted`, and a sandbox needs "
        "`baseline`",
        "Choose another with --namespace, or have this one labelled "
        "pod-security.kubernetes.io/enforce=baseline. It can stay `restricted` if its nodes have "
        "a seccomp profile that allows user namespaces: name that in kubernetes.seccomp_profile",
    ),
    (
        "violates PodSecurity",
        "the Pod Security level of the namespace {namespace} refuses the pod",
        "Check kubernetes.seccomp_profile and kubernetes.annotations in your config.yaml",
    ),
    (
        "failed quota: .*must specify",
        "the quota of the namespace {namespace} needs the pod's resources",
        "Give --memory and --cpus, and set kubernetes.storage if it names ephemeral-storage",
    ),
    (
        "exceeded quota",
        "the quota of the namespace {namespace} has no room for the pod",
        "Wait for other pods to end, ask for less with --memory and --cpus or with "
        "kubernetes.memory_request and cpu_request, or have it raised",
    ),
    (
        "(maximum|minimum) .* usage per (Container|Pod)|limit to request ratio"
        "|must be less than or equal to .* limit",
        "the pod's resources are outside a LimitRange of the namespace {namespace}",
        "Choose --memory and --cpus within it: see `kubectl describe limitrange`",
    ),
    (
        'namespaces ".*" not found|because it is being terminated',
        "the context {context} has no namespace {namespace} to make a pod in",
        "Choose one with --namespace, or make it: kubectl create namespace {namespace}",
    ),
    (
        'RuntimeClass ".*" not found',
        "the cluster has no such runtime class",
        "Set kubernetes.runtime_class to one of `kubectl get runtimeclass`",
    ),
    (
        "no PriorityClass with name",
        "the cluster has no such priority class",
        "Set kubernetes.priority_class to one of `kubectl get priorityclass`",
    ),
    (
        'serviceaccount ".*" not found',
        "the namespace {namespace} has no such service account",
        "Set kubernetes.service_account to one of `kubectl get serviceaccount`",
    ),
    (
        "admission webhook|ValidatingAdmissionPolicy",
        "a policy of the cluster refuses the request",
        "If it wants labels or annotations, set kubernetes.labels or kubernetes.annotations",
    ),
)


def is_passing(status: int, reason: str, message: str) -> bool:
    """Returns whether the same request may succeed in a moment."""
    is_busy = status == 429 or (status >= 500 and "admission webhook" not in message)
    return is_busy or reason == "Conflict" or bool(_PASSING.search(message))


def explain(status: int, message: str, context: str, namespace: str) -> str:
    lacks = _LACKS_VERB.search(message)
    if status == 401 or (lacks and lacks[1] == "system:anonymous"):
        return (
            f"the cluster does not accept the login of the context {context}, which may have "
            "expired. Log in again, so that `kubectl get pods` works"
        )
    if lacks:
        user, verb, resource = lacks.groups()
        return f"{user} may not {verb} {resource} in the namespace {namespace}: {role.ADVICE}"
    for pattern, meaning, fix in _KNOWN:
        if re.search(pattern, message):
            names = {"context": context, "namespace": namespace}
            return f"{meaning.format(**names)}. {fix.format(**names)}\nThe cluster says: {message}"
    return f"the API server of the context {context} refused a request: {message}"
