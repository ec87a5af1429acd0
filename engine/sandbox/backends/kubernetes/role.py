"""Gives the Role that Crenel needs, and asks a cluster which of its permissions the user lacks."""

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


OPTIONAL = Permission("list", "events")


def lacking(cluster: "Cluster") -> list[Permission]:
    import yaml

    def is_allowed(permission: Permission) -> bool:
        resource, _, part = permission.resource.partition("/")
        asked = {"verb": permission.verb, "resource": resource, "subresource": part}
        spec = {"resourceAttributes": asked | {"namespace": cluster.namespace}}
        return cluster.request("POST", _REVIEWS, {"spec": spec})["status"]["allowed"]

    wanted = (
        Permission(verb, resource)
        for rule in yaml.safe_load(FILE.read_bytes())["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    )
    return [permission for permission in wanted if not is_allowed(permission)]
