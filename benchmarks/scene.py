"""What a row is measured in: a home, a workspace and a CA of its own, removed afterwards."""

import os
import shutil
import ssl
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import docker

from support.backends import make_image
from support.fixtures import CRENEL
from support.origins import OriginAuthority

from . import report

# Without its bytecode, a checkout would be compiled again at each start.
_LEFT_OUT = ("PIP_", "GH_TOKEN", "PYTHONDONTWRITEBYTECODE")


class Scene:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.home = folder / "home"
        self.home.mkdir(0o700)
        self.authority = OriginAuthority(folder)
        self.tls = self.authority.context("a.test", "localhost")

    def configure(self, text):
        (self.home / "config.yaml").write_text(text)

    def run(self, *command, flags=("--backend=bubblewrap",)):
        return [*CRENEL, "run", *flags, "--", *command]

    def allowing(self, port):
        """The flags with which a run reaches a server of this scene as a.test."""
        self.configure(f"upstream_ca: {self.authority.path}\n")
        return ["--backend=bubblewrap", "--add-host=a.test:127.0.0.1", f"--allow=a.test:{port}"]

    def trusting(self, authority):
        """Variables for a client outside Crenel. It loads the system's roots too, as inside."""
        bundle = self.folder / f"bundle-{os.urandom(4).hex()}.pem"
        roots = Path(ssl.get_default_verify_paths().cafile).read_bytes()
        bundle.write_bytes(authority.read_bytes() + roots)
        names = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")
        return ["env", *(f"{name}={bundle}" for name in names)]

    def engine(self):
        try:
            return docker.from_env()
        except docker.errors.DockerException:
            return report.missing("A Docker engine", "start one, or set DOCKER_HOST")

    def image(self):
        """One with `true` and `cat`, made from the host's busybox. None without an engine."""
        if not (engine := self.engine()):
            return None
        if not (busybox := shutil.which("busybox")):
            return report.missing("busybox", "apt-get install busybox-static")
        files = {"bin/busybox": Path(busybox).resolve()}
        image = make_image(
            engine, "crenel-bench", files, {"bin/true": "busybox", "bin/cat": "busybox"}
        )
        self.stack.callback(engine.images.remove, image, force=True)
        return image


@contextmanager
def scene():
    """The workspace is the current folder. No proxy, pip setting or token of the user's applies."""
    with ExitStack() as stack:
        folder = Path(
            stack.enter_context(
                TemporaryDirectory(prefix="crenel-bench-", ignore_cleanup_errors=True)
            )
        ).resolve()
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().endswith("_PROXY") and not name.startswith(_LEFT_OUT)
        }
        made = Scene(folder, stack)
        stack.enter_context(patch.dict(os.environ, kept, clear=True, CRENEL_HOME=str(made.home)))
        (folder / "workspace").mkdir()
        stack.enter_context(chdir(folder / "workspace"))
        yield made
