"""Routes that turn an `Origin` into a git host, a Python index or an npm registry."""

import base64
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile


def git(*arguments, cwd=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@a.test"]
    command = ["git", *identity, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def bare_repository(folder):
    """`folder/repo.git`, with one commit on main."""
    git("init", "-q", "-b", "main", folder / "seed")
    (folder / "seed/README").write_text("from the server\n")
    git("add", ".", cwd=folder / "seed")
    git("commit", "-qm", "first", cwd=folder / "seed")
    git("clone", "-q", "--bare", folder / "seed", folder / "repo.git")
    git("config", "http.receivepack", "true", cwd=folder / "repo.git")
    return folder / "repo.git"


def serve_git(origin, repository):
    """Git's own `http-backend`, at /repo.git."""

    def backend(handler):
        path, _, query = handler.path.partition("?")
        cgi = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(repository.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": handler.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": handler.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": handler.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": handler.headers.get("Git-Protocol", ""),
        }
        answer = subprocess.run(
            ["git", "http-backend"], env=cgi, input=handler.received.body, capture_output=True
        )
        head, _, body = answer.stdout.partition(b"\r\n\r\n")
        handler.reply(
            body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines())
        )

    for service in ("info/refs", "git-upload-pack", "git-receive-pack"):
        origin.routes[f"/repo.git/{service}"] = backend


def _page(body, content_type):
    return lambda handler: handler.reply(body, headers={"Content-Type": content_type})


def serve_wheel(origin, name, more_files=()):
    """An index at /simple with one package, whose `VALUE` is 42."""
    info, file = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{name}.py", "VALUE = 42\n")
        for path, text in dict(more_files).items():
            archive.writestr(path, text, zipfile.ZIP_DEFLATED)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", f"{name}.py,,\n")
    origin.routes[f"/simple/{name}/"] = _page(f'<a href="/{file}">{file}</a>'.encode(), "text/html")
    origin.routes[f"/{file}"] = _page(wheel.getvalue(), "application/octet-stream")


def serve_npm_package(origin, name):
    """A registry at / with one package, which exports 42."""
    manifest = {"name": name, "version": "1.0.0"}
    tarball = io.BytesIO()
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        files = {"package.json": json.dumps(manifest), "index.js": "module.exports = 42"}
        for file, text in files.items():
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512(tarball.getvalue()).digest()).decode()
    dist = {"tarball": origin.url("/package.tgz"), "integrity": f"sha512-{digest}"}
    listing = {
        "name": name,
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": manifest | {"dist": dist}},
    }
    origin.routes[f"/{name.replace('/', '%2f')}"] = _page(
        json.dumps(listing).encode(), "application/json"
    )
    origin.routes["/package.tgz"] = _page(tarball.getvalue(), "application/octet-stream")
