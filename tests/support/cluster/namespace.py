"""A Kubernetes namespace for one test or one benchmark."""

import os
import subprocess
from contextlib import suppress

from ruamel.yaml import YAML

from support.cluster.access import HERE, TOOLS, Refused
from support.fixtures import eventually

_ROLE = HERE.parents[2] / "engine/sandbox/backends/kubernetes/role.yaml"


class Namespace:
    """It enforces Pod Security `baseline`, and its kubeconfig's user has only Crenel's Role."""

    def __init__(self, cluster, kubeconfig):
        self.cluster, self.kubeconfig = cluster, kubeconfig
        self.name = f"test-{os.urandom(5).hex()}"
        self.path = f"/api/v1/namespaces/{self.name}"
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        self.enforce("baseline")
        with suppress(Refused):  # The controller, which makes it too, was quicker.
            self.create("serviceaccounts", {"metadata": {"name": "default"}})
        self._bind_role("developer")
        self.connect()

    def connect(self, user="developer", url=None):
        """Rewrites the kubeconfig, for another user or another API server."""
        self.cluster.write_kubeconfig(self.kubeconfig, self.name, user, url)

    def _bind_role(self, user):
        """Gives the user the Role that Crenel ships, and waits until it is in force."""
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.name}"
        role = self.cluster.request("POST", f"{rbac}/roles", YAML(typ="safe").load(_ROLE))
        binding = {
            "metadata": {"name": "developer"},
            "roleRef": {"kind": "Role", "name": role["metadata"]["name"]},
            "subjects": [{"kind": "User", "name": user}],
        }
        self.cluster.request("POST", f"{rbac}/rolebindings", binding)
        asked = {"namespace": self.name, "verb": "create", "resource": "pods"}
        review = {"spec": {"user": user, "resourceAttributes": asked}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda: self.cluster.request("POST", reviews, review)["status"]["allowed"])

    def enforce(self, level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        self.cluster.request("PATCH", self.path, {"metadata": {"labels": labels}})

    def create(self, resource, body):
        """Posts to a core resource, such as `resourcequotas` or `pods/NAME/eviction`."""
        return self.cluster.request("POST", f"{self.path}/{resource}", body)

    def pods(self):
        return self.cluster.request("GET", f"{self.path}/pods")["items"]

    def kubectl(self, *arguments, **options):
        """Runs kubectl in the namespace as the administrator, and returns what it prints."""
        place = (f"--kubeconfig={self.cluster.folder}/kubeconfig", f"--namespace={self.name}")
        command = [TOOLS / "bin/kubectl", *place, f"--cache-dir={self.cluster.folder}/kubectl"]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def remove_pods(self):
        self.cluster.request("DELETE", f"{self.path}/pods?gracePeriodSeconds=0")
