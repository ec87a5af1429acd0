"""Which route a run takes, and that it never runs on the wrong folder."""

import json
import os
import pwd
import shlex
import shutil
from pathlib import Path

import pytest

from support.backends import need
from support.distant_engine import DistantEngine, garbled
from support.fixtures import eventually
from support.origins import OriginAuthority, RawOrigin
from support.repositories import git

# Init runs alone on the direct route, and with the relay's thread on the other.
THREADS = "ls /proc/1/task | wc -l"
DIRECT, RELAYED = "1\n", "2\n"
ECHOED = os.urandom(1_000_000)


def test_another_kernel_gets_the_relay_at_once(sandboxed, crenel, distant):
    sandboxed("sleep 600", "-d")  # The volume is filled by now, and no `clean` can take it.
    distant.attachments.clear()
    threads = sandboxed(THREADS).stdout
    crenel("stop", "--all")
    assert threads == RELAYED
    assert len(distant.attachments) == 1


def test_this_kernel_is_reached_directly_even_over_tcp(sandboxed, distant):
    distant.answers.clear()
    assert sandboxed(THREADS).stdout == DIRECT


@pytest.mark.parametrize("lacking", ["the host's Python", "a socket that connects"])
def test_a_failed_trial_of_the_direct_route_leads_to_the_relay(sandboxed, distant, lacking):
    distant.answers.clear()
    if lacking == "the host's Python":
        source = f'"Source": "{Path(os.__file__).parent.resolve()}'
        distant.requests[f'{source}"'] = f'{garbled(source)}"'
        folder = f"exist: {Path(os.__file__).parent.resolve()}"
        distant.answers[garbled(folder)] = folder
    else:
        distant.requests['["/crenel/init.sock"]'] = '["/crenel/init.soc~"]'
    result = sandboxed(THREADS)
    assert result.stdout == RELAYED, result.stderr


@pytest.mark.parametrize("kernel", ["another", "this"])
@pytest.mark.parametrize("namesake", ["absent", "a copy"])
def test_a_workspace_that_the_engine_lacks_stops_the_run(
    sandboxed, distant, workspace, crenel_home, kernel, namesake
):
    if kernel == "this":
        distant.answers.clear()
    (workspace / "notes").touch()
    other = Path(garbled(str(workspace)))
    if namesake == "a copy":
        shutil.copytree(workspace, other)
    distant.requests[f'"Source": "{workspace}"'] = f'"Source": "{other}"'
    distant.answers[str(other)] = str(workspace)
    result = sandboxed("touch ran")
    assert result.returncode == 125
    assert f"does not see this machine's {workspace}, so nothing was run" in result.stderr
    assert "Add --isolate" in result.stderr
    assert os.listdir(workspace) == ["notes"] and not (other / "ran").exists()
    assert not [*crenel_home.glob("runs/*"), *crenel_home.glob("live/*")]


def test_an_empty_namesake_of_a_read_only_mount_stops_the_run(sandboxed, distant, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "table").touch()
    (other := Path(garbled(str(data)))).mkdir()
    distant.requests[f'"Source": "{data}"'] = f'"Source": "{other}"'
    assert f"does not see this machine's {data}," in sandboxed("true", f"-m{data}:/data:ro").stderr


def test_the_volume_is_filled_once_is_read_only_and_is_cleaned_when_unused(
    crenel, distant, engine, python_image, busybox_image, crenel_home
):
    repository, tag = "crenel-test-fill", os.urandom(6).hex()
    distant.requests["dev.crenel.relay"] = f"dev.{tag}"  # Apart from the other tests' volumes.
    engine.api.tag(python_image, repository, tag)
    (crenel_home / "config.yaml").write_text(f"relay_image: {repository}:{tag}\n")
    try:
        started = crenel("run", "-d", "--image", busybox_image, "busybox", "sleep", "600")
        assert "the relay is being prepared" in started.stderr
        label = {"label": f"dev.crenel.run={started.stdout.strip()}"}
        (container,) = engine.containers.list(filters=label)
        (volume,) = (mount for mount in container.attrs["Mounts"] if mount["Type"] == "volume")
        assert not volume["RW"]
        assert "volume" not in crenel("clean", "-y").stderr
    finally:
        crenel("stop", "--all")
        engine.api.remove_image(f"{repository}:{tag}")
    again = crenel("run", "--image", busybox_image, "echo", "no image needed")
    assert (again.stdout, "prepared" in again.stderr) == ("no image needed\n", False)
    eventually(lambda: not engine.api.containers(all=True, filters={"volume": volume["Name"]}))
    said = f"1 unused volume of the relay: {volume['Name']}"
    assert f"would remove {said}" in crenel("clean", "--dry-run").stderr
    assert f"removed {said}" in crenel("clean", "-y").stderr
    assert not engine.volumes.list(filters={"name": volume["Name"]})


def test_an_engine_without_ipv6_needs_no_setting_for_it(sandboxed, distant):
    distant.requests["lo.disable_ipv6"] = garbled("lo.disable_ipv6")
    result = sandboxed(THREADS)
    assert result.stdout == RELAYED, result.stderr


def test_the_webs_proxy_is_not_asked_for_the_engine(sandboxed, monkeypatch):
    with RawOrigin(lambda peer: None) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        assert sandboxed(THREADS).stdout == RELAYED


def test_a_relay_image_that_is_missing_or_unfit_gets_one_message(
    sandboxed, crenel_home, busybox_image
):
    for image, said in (("127.0.0.1:1/absent", "relay_image"), (busybox_image, "python3")):
        (crenel_home / "config.yaml").write_text(f"relay_image: {image}\n")
        result = sandboxed("true")
        assert result.returncode == 125
        assert said in result.stderr and "Traceback" not in result.stderr


def test_doctor_tries_the_relay(crenel, distant, busybox_image):
    findings = map(json.loads, crenel("doctor", "--output=json").stdout.splitlines())
    status = {each["subject"]: each["status"] for each in findings if "docker" in each["section"]}
    assert (status["Trial run"], status["Proxy"]) == ("ok", "ok")


def test_an_engine_behind_tls(sandboxed, engine, tmp_path, monkeypatch):
    authority = OriginAuthority(tmp_path)
    (certificates := tmp_path / "certificates").mkdir()
    shutil.copy(authority.path, certificates / "ca.pem")
    (certificates / "cert.pem").write_bytes(authority.certificate_pem("client.test"))
    (certificates / "key.pem").write_bytes(authority.key_pem)
    with DistantEngine(engine, authority.context("127.0.0.1")) as secure:
        monkeypatch.setenv("DOCKER_HOST", secure.url)
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        monkeypatch.setenv("DOCKER_CERT_PATH", str(certificates))
        result = sandboxed(f"{THREADS}; cat", input=ECHOED, text=False)
    assert result.stdout == RELAYED.encode() + ECHOED, result.stderr


def test_an_engine_behind_ssh(sandboxed, distant, ssh_server, workspace, tmp_path, monkeypatch):
    need("docker")
    options = ["-F", os.devnull, "-i", workspace / "key", "-oStrictHostKeyChecking=accept-new"]
    options += [f"-oUserKnownHostsFile={tmp_path}/known"]
    (wrapper := tmp_path / "bin/ssh").parent.mkdir()
    wrapper.write_text(f"""#!/bin/bash
exec {shlex.join(map(str, [shutil.which("ssh"), *options]))} "${{@:1:$#-1}}" \\
    "PATH={os.path.dirname(shutil.which("docker"))} DOCKER_HOST={distant.url} ${{!#}}"
""")
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    user = pwd.getpwuid(os.getuid()).pw_name
    monkeypatch.setenv("DOCKER_HOST", f"ssh://{user}@127.0.0.1:{ssh_server.port}")
    result = sandboxed(f"{THREADS}; cat", input=ECHOED, text=False)
    assert result.stdout == RELAYED.encode() + ECHOED, result.stderr


def test_the_users_hook_is_left_alone(sandboxed, crenel, workspace, recorded):
    git("init", "-q", cwd=workspace)
    (hook := workspace / ".git/hooks/pre-commit").write_text("#!/bin/sh\n")
    hook.chmod(0o755)
    sandboxed("echo command >>.git/hooks/pre-commit; echo ready; sleep 600", "-d")
    eventually(lambda: recorded("logs"))
    hook.write_text("#!/bin/sh\necho user\n")
    crenel("stop", "--all")
    assert "pre-commit" not in crenel("wait").stderr
    assert hook.read_text() == "#!/bin/sh\necho user\n"
