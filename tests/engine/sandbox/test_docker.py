"""What only the Docker back end has: images, builds and containers."""

import hashlib
import json
import os

import pytest

from crenel.engine.sandbox.backends.docker.buildkit_syntax import first_use
from support.backends import containers
from support.fixtures import eventually
from support.origins import Origin


def test_an_image_needs_no_python_or_c_library(crenel, busybox_image):
    with Origin() as site:
        flags = ["--add-host=a.test:127.0.0.1", f"--allow={site.destination}"]
        script = f"echo $FROM_IMAGE; env -i /bin/wget -qO- {site.url()}"
        result = crenel("run", "--image", busybox_image, *flags, "--", "sh", "-c", script)
    assert result.stdout == "yes\nhello"
    assert f"in docker ({busybox_image})" in result.stderr


def test_an_images_own_proxy_is_dropped(crenel, busybox_image, workspace, engine, recorded):
    dockerfile = f"FROM {busybox_image}\nENV http_proxy=http://p.test ALL_PROXY=http://p.test\n"
    (workspace / "Dockerfile").write_text(dockerfile)
    result = crenel("run", "--dockerfile=Dockerfile", "--", "env")
    assert "FROM_IMAGE=yes" in result.stdout and "p.test" not in result.stdout, result.stderr
    engine.api.remove_image(recorded("events")[0]["data"]["image"], force=True)


def test_with_no_command_the_images_own_runs(crenel, busybox_image):
    assert crenel("run", "--image", busybox_image).stdout == "the default command\n"


def test_each_container_has_a_network_namespace_of_its_own(crenel, skeleton_image):
    run = ["run", f"--image={skeleton_image}", "--mount=/usr:/usr:ro"]
    first = crenel(*run, "-d", "sh", "-c", "readlink /proc/self/ns/net; sleep 600").stdout.strip()
    try:
        its = eventually(lambda: crenel("logs", first).stdout).split()[-1]
        second = crenel(*run, "readlink", "/proc/self/ns/net").stdout.strip()
    finally:
        crenel("stop", first)
    assert its.startswith("net:") and second.startswith("net:")
    assert len({its, second, os.readlink("/proc/self/ns/net")}) == 3


def test_the_container_has_no_network_and_is_removed(crenel, engine, busybox_image):
    run = crenel("run", "-d", "--image", busybox_image, "busybox", "sleep", "600").stdout.strip()
    (container,) = containers(engine, run)
    container.reload()
    assert container.attrs["HostConfig"]["NetworkMode"] == "none"
    crenel("stop", run)
    eventually(lambda: not containers(engine, run))


def test_a_container_killed_from_outside_is_crenels_failure(
    crenel, engine, busybox_image, recorded
):
    run = crenel("run", "-d", "--image", busybox_image, "busybox", "sleep", "600").stdout.strip()
    containers(engine, run)[0].kill()
    assert crenel("wait", run).returncode == 125
    assert recorded("events")[-1]["data"]["exit_source"] == "crenel"


def test_a_dockerfile_is_built_with_progress(crenel, engine, busybox_image, workspace, recorded):
    (workspace / "note").write_text("copied in")
    (workspace / "Dockerfile").write_text(f"FROM {busybox_image}\nCOPY note /note\n")
    result = crenel("run", "--dockerfile=Dockerfile", "--", "cat", "/note")
    assert result.stdout == "copied in"
    assert "step 2/2" in result.stderr.lower()
    engine.api.remove_image(recorded("events")[0]["data"]["image"], force=True)


def test_a_build_is_as_dockers_own(
    crenel, engine, busybox_image, workspace, tmp_path, monkeypatch, recorded
):
    (helper := tmp_path / "docker-credential-expired").write_text("#!/bin/sh\necho too old; exit 1")
    helper.chmod(0o755)
    helpers = {"credsStore": "absent", "credHelpers": {"other.test": "expired"}}
    (tmp_path / "config.json").write_text(json.dumps(helpers))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    files = {
        "kept": "",
        "secret": "",
        ".dockerignore": "kept",
        "Mine.dockerignore": "secret\nMine*",
    }
    files["Mine"] = f"FROM {busybox_image}\nARG TARGETOS\nENV ON=$TARGETOS\nCOPY . /in\n"
    for name, text in files.items():
        (workspace / name).write_text(text)
    result = crenel("run", "--dockerfile=Mine", "--", "sh", "-c", "echo $ON /in/*")
    assert result.stdout == "linux /in/kept\n", result.stderr
    assert "no login for other.test" in result.stderr and "UserWarning" not in result.stderr
    engine.api.remove_image(recorded("events")[0]["data"]["image"], force=True)


def test_a_heredoc_is_refused_with_its_line(crenel, busybox_image, workspace):
    (workspace / "Dockerfile").write_text(f"FROM {busybox_image}\nRUN cat >/x <<EOF\n#!/bin/sh\n")
    result = crenel("run", "--dockerfile=Dockerfile", "--", "true")
    assert result.returncode == 125
    assert "Dockerfile:2: a heredoc needs BuildKit" in result.stderr


@pytest.mark.parametrize(
    ("text", "use"),
    [
        ("\nrun true \\\r\n # remark\n && cat<<-'EOF'", (2, "a heredoc")),
        ("COPY <<EOF /x", (1, "a heredoc")),
        ("# escape=`\nRUN `\n --mount=type=cache,target=/c true", (2, "RUN --mount")),
        ("COPY --from=a --chmod=755 a b", (1, "COPY --chmod")),
        ("COPY --from=a--b --chown=1 a b\nRUN ls --all", None),
        ("RUN echo '<<A' \"<<B\" $((1 << 2)) <<<c # <<D\n# RUN <<E\nENV F=<<G", None),
    ],
)
def test_buildkits_syntax_is_told_from_what_resembles_it(text, use):
    assert first_use(text) == use


def test_a_failed_build_names_the_cause(crenel, busybox_image, workspace, crenel_home):
    (workspace / "Dockerfile").write_text(f"FROM {busybox_image}\nCOPY absent /\n")
    result = crenel("run", "--dockerfile=Dockerfile", "--", "true")
    assert result.returncode == 125
    assert "does not build" in result.stderr and "absent" in result.stderr
    assert not list(crenel_home.glob("runs/*"))


@pytest.mark.parametrize("image", ["127.0.0.1:1/absent", "Not A Name"])
def test_no_such_image_gets_one_message(crenel, engine, crenel_home, image):
    result = crenel("run", "--image", image, "--", "true")
    assert result.returncode == 125
    assert "image" in result.stderr and "Traceback" not in result.stderr
    assert not [*crenel_home.glob("runs/*"), *crenel_home.glob("live/*")]


def test_a_context_that_does_not_exist_is_not_passed_over(crenel, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    assert "context does not exist" in crenel("run", "--backend=docker", "true").stderr


def test_the_engine_of_the_current_context_is_used(crenel, busybox_image, tmp_path, monkeypatch):
    address = os.environ.get("DOCKER_HOST") or pytest.skip("the engine is already found so")
    folder = tmp_path / "docker/contexts/meta" / hashlib.sha256(b"mine").hexdigest()
    folder.mkdir(parents=True)
    context = {"Name": "mine", "Metadata": {}, "Endpoints": {"docker": {"Host": address}}}
    (folder / "meta.json").write_text(json.dumps(context))
    (tmp_path / "docker/config.json").write_text('{"currentContext": "mine"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.delenv("DOCKER_HOST")
    assert crenel("run", "--image", busybox_image, "echo", "found").stdout == "found\n"


def test_a_name_that_is_not_utf8_is_refused_clearly(crenel, busybox_image, tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    result = crenel("run", "--image", busybox_image, "true", cwd=folder)
    assert result.returncode == 125
    assert f"cannot mount {tmp_path}/caf\\xe9, since its name is not UTF-8" in result.stderr


def test_no_credential_helper_is_run_from_the_workspace(
    crenel, engine, busybox_image, workspace, tmp_path, monkeypatch, recorded
):
    for folder in (workspace, tmp_path):
        (helper := folder / "docker-credential-mine").write_text(
            f"#!/bin/sh\ntouch {folder}/ran; echo {{}}"
        )
        helper.chmod(0o755)
    (tmp_path / "config.json").write_text('{"credsStore": "mine"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{workspace}:{tmp_path}:{os.environ['PATH']}")
    (workspace / "Dockerfile").write_text(f"FROM {busybox_image}\nENV AT={tmp_path}\n")
    assert crenel("run", "--dockerfile=Dockerfile", "--", "echo").returncode == 0
    assert list(tmp_path.rglob("ran")) == [tmp_path / "ran"]
    engine.api.remove_image(recorded("events")[0]["data"]["image"], force=True)
