"""A Kubernetes namespace for one test or one benchmark."""

import os
import subprocess
from contextlib import suppress

from support.cluster.access import TOOLS, Refused


class Namespace:
    """It enforces Pod Security `baseline`. Its kubeconfig is written to the given path."""

    def __init__(self, cluster, kubeconfig):
        self.cluster, self.kubeconfig = cluster, kubeconfig
        self.name = f"test-{os.urandom(5).hex()}"
        self.path = f"/api/v1/namespaces/{self.name}"
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        self.enforce("baseline")
        with suppress(Refused):  # The controller, which makes it too, was quicker.
            self.create("serviceaccounts", {"metadata": {"name": "default"}})
        self.connect()

    def connect(self, user="admin", url=None):
        """Rewrites the kubeconfig, for another user or another API server."""
        self.cluster.write_kubeconfig(self.kubeconfig, self.name, user, url)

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
