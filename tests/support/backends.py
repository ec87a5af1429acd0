"""Fixtures that run one test on each back end, with real sandboxes.

No image is pulled. Those that the tests use are made from this machine's own files.
"""

import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

import docker
import pytest

from crenel.engine.guest.network import PROXY_PORT
from crenel.engine.workspace.isolated.copies import all_copies
from support.cluster.selection import is_on_cluster
from support.distant_engine import python_files
from support.fixtures import CRENEL, eventually

# The tests' own Python, with aiohttp, grpcio, pip and uv, is shown to the sandbox.
PYTHON_MOUNTS = [f"--mount={path}:{path}:ro" for path in {sys.prefix, sys.base_prefix}]
# For scripts that also run in a pod, which hides /root, where the tests' own Python may lie.
SYSTEM_PYTHON = "/usr/bin/python3"
EXPLICIT_PROXY = f"http://127.0.0.1:{PROXY_PORT}"
_FIRST_ENVIRONMENT = dict(os.environ)


def missing(what):
    """Skips the test, or in CI fails it: see `skips.py`."""
    pytest.skip(f"needs {what}")


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            missing(program)


@cache
def _engine():
    try:
        return docker.from_env()
    except docker.errors.DockerException:
        return None


@cache
def _bubblewrap_works():
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return shutil.which("bwrap") and subprocess.run(trial, capture_output=True).returncode == 0


def make_image(engine, name, files, links, changes=()):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        # Some engines give a folder that has no entry of its own the mode 0600.
        parents = {str(up) for inside in (*files, *links) for up in Path(inside).parents}
        for parent in sorted(parents | {"tmp"}):
            folder = tarfile.TarInfo(parent)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o1777 if parent == "tmp" else 0o755
            tar.addfile(folder)
        for inside, source in files.items():
            tar.add(source, inside)
        for inside, target in links.items():
            link = tarfile.TarInfo(inside)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
    tag = hashlib.sha256(archive.getvalue() + repr(changes).encode()).hexdigest()[:12]
    if not engine.images.list(f"{name}:{tag}"):
        engine.api.import_image_from_data(
            archive.getvalue(), f"{name}:{tag}", changes=list(changes)
        )
    return f"{name}:{tag}"


@pytest.fixture(scope="session")
def engine():
    return _engine() or missing("a Docker engine")


@pytest.fixture(scope="session")
def busybox_image(engine):
    """One static program: no Python and no C library."""
    need("busybox")
    links = {f"bin/{name}": "busybox" for name in ("sh", "cat", "echo", "env", "id", "wget")}
    changes = ["ENV FROM_IMAGE=yes", 'CMD ["echo", "the default command"]']
    files = {"bin/busybox": Path(shutil.which("busybox")).resolve()}
    return make_image(engine, "crenel-test-busybox", files, links, changes)


@pytest.fixture(scope="session")
def skeleton_image(engine):
    return make_skeleton(engine)


def make_skeleton(engine, name="crenel-test-skeleton", changes=()):
    """Makes an image that becomes a full system once the host's /usr is mounted into it."""
    links = {path.name: os.readlink(path) for path in Path("/").iterdir() if path.is_symlink()}
    kept = ("etc/alternatives", "etc/ld.so.cache", "etc/ssl/openssl.cnf", "etc/services")
    files = {path: f"/{path}" for path in kept if os.path.exists(f"/{path}")}
    return make_image(engine, name, files, links, changes)


@pytest.fixture(scope="session")
def python_image(engine):
    return make_python(engine)


def make_python(engine):
    """Makes a stand-in for the official Python image, which the tests do not pull."""
    digest = hashlib.sha256(f"{sys.base_prefix} {sys.version}".encode()).hexdigest()
    name = f"crenel-test-python-{digest[:12]}"
    if found := engine.images.list(name):
        return found[0].tags[0]
    python, files = python_files()
    return make_image(engine, name, files, {"bin/python3": str(python)}, ["ENV PATH=/bin"])


@pytest.fixture(scope="session")
def keep_relay_volumes(engine, python_image):
    """Returns a function that puts the relay's volumes in use, by containers that never start.

    Otherwise each test of `crenel clean` removes them, and it takes seconds to fill one again.
    """
    holders = {}

    def keep():
        for volume in engine.volumes.list(filters={"label": "dev.crenel.relay"}):
            if volume.name not in holders:
                # With the label, in case the volume has just gone and is made again here.
                labels = volume.attrs["Labels"]
                mount = docker.types.Mount("/kept", volume.name, labels=labels)
                holders[volume.name] = engine.containers.create(python_image, "-", mounts=[mount])

    yield keep
    for holder in holders.values():
        holder.remove()


@pytest.fixture
def relay_image(python_image, configure, keep_relay_volumes):
    configure(f"relay_image: {python_image}")
    yield
    keep_relay_volumes()


@pytest.fixture
def bubblewrap():
    if not _bubblewrap_works():
        missing("bubblewrap with user namespaces")
    return ["--backend=bubblewrap"]


@pytest.fixture(params=["bubblewrap", "docker", "kubernetes"])
def backend(request):
    """The options of `crenel run` that choose a back end with the host's tools in it.

    `cluster/selection.py` says which tests get Kubernetes.
    """
    if request.param != "docker":
        return request.getfixturevalue(request.param)
    image = request.getfixturevalue("skeleton_image")
    return ["--backend=docker", f"--image={image}", "--mount=/usr:/usr:ro"]


@pytest.fixture(scope="session")
def used_home(tmp_path_factory):
    """A Crenel home in which bubblewrap has run, and so has read the machine's settings."""
    top = tmp_path_factory.mktemp("used")
    (top / "workspace").mkdir()
    subprocess.run(
        [*CRENEL, "run", "--backend=bubblewrap", "--", "true"],
        cwd=top / "workspace",
        env=_FIRST_ENVIRONMENT | {"CRENEL_HOME": str(top / "home")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )
    return top / "home"


def copy_caches(used, home):
    """Spares a home's first run the reading of /etc, which is a sixth of a short run's work."""
    if not (home / "etc").exists():
        home.mkdir(0o700, exist_ok=True)
        for name in {"etc.index", "tool-settings"} & {*os.listdir(used)}:
            shutil.copy(used / name, home)
        shutil.copytree(used / "etc", home / "etc", symlinks=True, copy_function=os.link)


def _apply_work(crenel, result, options):
    said = result.stderr if isinstance(result.stderr, str) else result.stderr.decode("latin-1")
    if (named := re.search(r"crenel apply ([\w-]+)", said)) and "nothing to apply" not in said:
        place = {name: options[name] for name in ("cwd", "env") if name in options}
        applied = crenel("apply", named[1], "--yes", **place)
        assert applied.returncode == 0, applied.stderr


@pytest.fixture
def sandboxed(crenel, backend, crenel_home, request):
    """Runs a shell script, or a list of arguments, in a sandbox.

    On Kubernetes every run is isolated. So that a test finds its work in the folder, as on the
    other back ends, a run that has ended is applied, unless the test asked for isolation itself.
    """
    used = request.getfixturevalue("used_home") if "--backend=bubblewrap" in backend else None

    def run(command, *flags, **options):
        if used:
            copy_caches(used, crenel_home)
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        result = crenel("run", *backend, *flags, "--", *argv, **options)
        if is_on_cluster(request.node) and {"-d", "--detach", "--isolate"}.isdisjoint(flags):
            _apply_work(crenel, result, options)
        return result

    return run


@pytest.fixture
def run_folder(workspace, request):
    """Returns a function that gives the folder whose files the only live run sees and writes.

    On Kubernetes that is the run's copy, which changes reach a moment later, in both directions.
    """
    if is_on_cluster(request.node):
        return lambda: eventually(all_copies)[0].files
    return lambda: workspace


@pytest.fixture
def node_mounts(request):
    """Shows each back end the host's Node, wherever it is installed."""
    need("node", "npm")
    prefix = Path(shutil.which("node")).resolve().parents[1]
    if is_on_cluster(request.node) and prefix == Path("/usr"):
        return []
    return [f"--mount={prefix}:{prefix}:ro", f"--env=PATH={prefix}/bin:/usr/bin:/bin"]


@pytest.fixture
def python(sandboxed):
    """Runs Python code in a sandbox, with an emptied environment."""

    def run(code, *flags):
        return sandboxed(["env", "-i", sys.executable, "-c", code], *PYTHON_MOUNTS, *flags)

    return run


@pytest.fixture
def started(backend, workspace):
    """Starts a script, and returns once it has printed its first line."""
    processes = []

    def start(script):
        process = subprocess.Popen(
            [*CRENEL, "run", *backend, "--", "sh", "-c", script],
            cwd=workspace,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        processes.append(process)
        assert process.stdout.readline()
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()


def containers(engine, run):
    return engine.containers.list(all=True, filters={"label": f"dev.crenel.run={run}"}, sparse=True)
