"""Gives the Role that Crenel needs, and asks a cluster which of its permissions the user lacks."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .cluster import Cluster

FILE = Path(__file__).with_name("role.yaml")
ADVICE = "ask the cluster's administrator for the Role that `crenel doctor --role` prints"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Permission(NamedTuple):
    verb: str
    resource: str


DELETE, OPTIONAL = Permission("delete", "pods"), Permission("list", "events")


def is_allowed(cluster: "Cluster", permission: Permission) -> bool:
    resource, _, part = permission.resource.partition("/")
    asked = {"verb": permission.verb, "resource": resource, "subresource": part}
    spec = {"resourceAttributes": asked | {"namespace": cluster.namespace}}
    return cluster.request("POST", _REVIEWS, {"spec": spec})["status"]["allowed"]


def lacking(cluster: "Cluster") -> list[Permission]:
    import yaml

    wanted = (
        Permission(verb, resource)
        for rule in yaml.safe_load(FILE.read_bytes())["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    )
    return [permission for permission in wanted if not is_allowed(cluster, permission)]


def in_words(permissions: list[Permission]) -> str:
    """Returns them as in `create or get pods, nor list events`."""
    return ", nor ".join(
        f"{' or '.join(each.verb for each in group)} {resource}"
        for resource, group in groupby(permissions, lambda each: each.resource)
    )
