"""The host's tools come whole, without their credentials, and a planted link shows nothing more.

The installations are made up, in the layouts of the real ones, which are too large to download.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from crenel.engine.model.mount import Mount
from crenel.engine.model.project import Project
from crenel.engine.sandbox.backends.bubblewrap import credential_files
from support.fixtures import CRENEL

ECHO = Path(shutil.which("echo"))


def lay_out(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.read_bytes() if isinstance(content, Path) else content.encode())
        path.chmod(0o755)


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "PNPM_HOME", "JAVA_HOME"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def shell(crenel, bubblewrap):
    return lambda script, *flags: crenel("run", *bubblewrap, *flags, "sh", "-c", script)


def test_prefixes_and_version_managers_come_whole_less_credentials(shell, home, monkeypatch):
    conda, mise = home / "conda/envs/a", home / ".local/share/mise"
    maven, checkout = home / "maven", home / "checkout"
    in_conda = {
        "bin/tool": ECHO,
        "share/zoneinfo/Zone": "zone\n",
        "x86_64-conda-linux-gnu/sysroot/file": "sysroot\n",
        "lib/jvm/lib/security/cacerts": "its own",
        "etc/npmrc": "fund=false\n//r.test/:_authToken=s3cret\n",
        "etc/conda/activate.d/vars.sh": 'export API_KEY="s3cret" OTHER=kept\n',
        "pip.conf": "index-url = https://me:s3cret@r.test/simple\n",
        "ssl/server.pem": "-----BEGIN EC PRIVATE KEY-----\ns3cret\n",
        "conda-meta/history": "# cmd: conda install -c https://r.test/t/s3cret-token/main a\n",
        **dict.fromkeys(("conda-meta/state", ".condarc", "var/data"), "s3cret"),
    }
    lay_out(conda, in_conda)
    in_mise = {"shims/a": ECHO, "installs/java/21/lib/security/cacerts": "its own"}
    lay_out(mise, in_mise | {"installs/node/22/etc/npmrc": "_auth = s3cret"})
    settings = "<server><id>a</id><password>s3cret</password></server>\n"
    lay_out(maven, {"bin/m": ECHO, "lib/a": "", "boot/b": "boot\n", "conf/settings.xml": settings})
    lay_out(checkout, {"bin/c": ECHO, "lib/a": "", ".git/HEAD": "", "etc/a": "s3cret"})
    config = '[tools]\nnode = {version = "22", token = "s3cret"}\n[env]\nA = "s3cret"\n'
    lay_out(home, {".config/mise/config.toml": config, ".tool-versions": "java 21\n"})
    folders = f"{conda}/bin:{mise}/shims:{maven}/bin:{checkout}/bin"
    monkeypatch.setenv("PATH", f"{folders}:/usr/bin:/bin")
    monkeypatch.setenv("MAVEN_HOME", str(maven))
    monkeypatch.setenv("TZDIR", f"{conda}/share/zoneinfo:{home}/s3cret")
    monkeypatch.setenv("OTHER", f"{conda}/share/s3cret")
    result = shell(f"""
        cat $TZDIR/Zone $MAVEN_HOME/boot/b $MAVEN_HOME/conf/* ~/.tool-versions /etc/mise/*
        cd {conda}; cat */sysroot/file etc/npmrc pip.conf; . etc/conda/*/vars.sh; echo $OTHER
        for jdk in lib/jvm {mise}/installs/java/21; do
            cmp $jdk/lib/security/cacerts /crenel/run/cacerts && echo trusts
        done
        grep -r s3cret ~; env | grep s3cret""")
    assert result.stdout.splitlines() == [
        *("zone", "boot", "<server><id>a</id><password></password></server>", "java 21"),
        *("[tools]", 'node = "22"', "", "[settings]"),
        *("sysroot", "fund=false", "//r.test/:_authToken=", "index-url = https://r.test/simple"),
        *("kept", "trusts", "trusts"),
    ], result.stderr


def test_the_users_data_stays_out_where_the_home_is_a_link(shell, home, tmp_path, monkeypatch):
    programs = dict.fromkeys(("bin/one", "lib/a", ".local/bin/two", ".local/lib/a"), ECHO)
    lay_out(home, programs | dict.fromkeys(("share/a", ".local/share/keyring", "a"), "s3cret"))
    (link := tmp_path / "link").symlink_to(home)
    monkeypatch.setenv("HOME", str(link))
    monkeypatch.setenv("PATH", f"{link}/bin:{link}/.local/bin:{home}:/usr/bin:/bin")
    assert shell(f"one 1; two 2; grep -r s3cret ~ {home}").stdout == "1\n2\n"


def test_a_password_is_cut_whole_whatever_it_holds(home):
    shown = {
        "https://me:a$b@r.test/ https://me@corp.test:a@b@r.test/": "https://r.test/ https://r.test/",
        "https://${USER}:s3cret@r.test/": "https://r.test/",
        "<password>a$b</password>": "<password></password>",
        "<password><![CDATA[a<b]]></password>": "<password></password>",
        "PrivateKey = a\npassphrase=b": "PrivateKey = \npassphrase=",
    }
    kept = ["https://me:${PASS}@r.test/ https://$TOKEN@r.test/", "<password>${env.A}</password>"]
    lay_out(conf := home / "conf", {"a": "\n".join([*shown, *kept]), "server.jks": "\0s3cret"})
    assert credential_files.stand_ins([Mount(conf, conf, True)], lambda _: False) == {
        conf / "a": "\n".join([*shown.values(), *kept]),
        conf / "server.jks": "",
    }


def test_a_credential_that_is_added_later_is_found(shell, home, monkeypatch):
    lay_out(home / "node", {"bin/node": ECHO, "lib/a": "", "etc/npmrc": "_auth=\n"})
    monkeypatch.setenv("PATH", f"{home}/node/bin:/usr/bin:/bin")
    shell("true")
    (home / "node/etc/npmrc").write_text("_auth=s3cret\n")
    assert shell("cat ~/node/etc/npmrc").stdout == "_auth=\n"


PYTHON = {
    "bin/python3.13": ECHO,
    "lib/python3.13/os.py": "library\n",
    **dict.fromkeys(("lib/python3.13/site-packages/own.py", "bin/tool", "notes"), "s3cret"),
}


def link_venv(venv, target):
    (venv / "bin").mkdir(parents=True)
    (venv / "bin/python3").symlink_to(target)
    (venv / "bin/python").symlink_to("python3")


def test_an_environment_runs_on_a_python_that_is_not_on_path(shell, home, workspace):
    lay_out(home / "pythons/3.13.1", PYTHON)
    (home / "pythons/3.13").symlink_to("3.13.1")
    link_venv(workspace / "service/.venv", home / "pythons/3.13/bin/python3.13")
    script = "service/.venv/bin/python runs; cat ~/pythons/3.13/lib/*/os.py; grep -rh s3cret ~"
    assert shell(script).stdout == "runs\nlibrary\n"
    whole = shell("cat ~/pythons/3.13.1/lib/*/site-packages/*", '--rule=fs allow_read "~/pythons"')
    assert whole.stdout == "s3cret"


def test_links_that_a_sandbox_could_write_show_nothing_else(shell, home, workspace):
    lay_out(home, {"private/python3": "s3cret", "private/python3.13/os.py": "s3cret"})
    lay_out(home / "no-python", {"bin/python3": "s3cret", "lib/a": "s3cret"})
    lay_out(home / "linked", {"bin/python3": ECHO})
    (home / "linked/lib").symlink_to(home / "private")
    for planted in (home / "other-project/python", workspace / "python"):
        lay_out(planted, PYTHON)
        (planted / "include").symlink_to(home / "private")
    (home / "other-project/python/lib/a").write_text("s3cret")
    Project.at(home / "other-project").state.mkdir(parents=True)
    targets = ["private/python3", "no-python/bin/python3", "linked/bin/python3"]
    targets += ["other-project/python/bin/python3.13", workspace / "python/bin/python3.13"]
    for number, target in enumerate(targets):
        link_venv(workspace / f"venv{number}", home / target)
    assert shell("grep -Rl s3cret ~; echo end").stdout == "end\n"


@pytest.mark.not_on_cluster("apply leaves the user's installed dependencies alone")
def test_a_write_to_an_installed_file_leaves_the_hosts_store_alone(sandboxed, home, workspace):
    installed = ["node_modules/a/index.js", "env/lib/a.py", "env/bin/tool"]
    lay_out(workspace, {"env/pyvenv.cfg": ""})
    for name in installed:
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)

    def install(name):
        lay_out(home / "store", {name: "original\n"})
        os.link(home / "store" / name, workspace / name)

    install(installed[0])
    assert "node_modules" not in sandboxed("true").stderr
    for name in installed[1:]:
        install(name)
    result = sandboxed(f"for f in {' '.join(installed)}; do test -x $f && echo x >>$f; done")
    assert result.returncode == 0
    assert {(workspace / name).read_text() for name in installed} == {"original\nx\n"}
    assert {(home / "store" / name).read_text() for name in installed} == {"original\n"}


def test_a_dependency_stays_linked_to_its_sources_in_the_workspace(shell, workspace):
    lay_out(workspace, {"sources/a": "old\n", "node_modules/other": ""})
    shell("true")
    os.link(workspace / "sources/a", workspace / "node_modules/a")
    assert shell("echo new >sources/a; cat node_modules/a").stdout == "new\n"


def test_a_link_that_came_during_one_run_is_cut_by_the_next(shell, home, workspace):
    """The first run lists the folder, and saves that listing as it ends."""
    lay_out(home, {"store/a": "original\n"})
    command = [*CRENEL, "run", "--backend=bubblewrap", "sh", "-c", "echo up; read _; mkdir made"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=workspace, **pipes) as first:
        assert first.stdout.readline()
        (workspace / "node_modules").mkdir()
        os.link(home / "store/a", workspace / "node_modules/a")
        first.communicate(b"\n")
    assert shell("echo x >>node_modules/a").returncode == 0
    assert (home / "store/a").read_text() == "original\n"


@pytest.mark.not_on_cluster("a package store does not outlast a pod")
def test_pnpm_is_given_a_lasting_store_at_the_path_of_the_hosts(sandboxed, home):
    lay_out(home, {".npmrc": "store-dir=~/store\n", "store/file": "the host's"})
    sandboxed("echo own >>$pnpm_config_store_dir/file")
    result = sandboxed(f"cat ~/.config/pnpm/rc {home}/store/file")
    assert result.stdout == f"store-dir={home}/store\nown\n"
    assert (home / "store/file").read_text() == "the host's"


@pytest.mark.not_on_cluster("a package store does not outlast a pod")
def test_pnpm_adds_packages_on_both_sides(sandboxed, home, workspace, node_mounts):
    if not (pnpm := os.environ.get("CRENEL_TEST_PNPM")):
        pytest.skip("set CRENEL_TEST_PNPM to the path of pnpm.cjs to run a real pnpm")
    lay_out(workspace, {"package.json": "{}", ".npmrc": "offline=true\nupdate-notifier=false\n"})
    for name in "abc":
        lay_out(home, {"package/package.json": f'{{"name": "{name}", "version": "1.0.0"}}'})
        subprocess.run(["tar", "czf", workspace / f"{name}.tgz", "-C", home, "package"], check=True)
    subprocess.run(["node", pnpm, "add", "./a.tgz"], cwd=workspace, check=True)
    package = Path(pnpm).parents[1]
    mounts = [*node_mounts, f"--mount={package}:{package}:ro"]
    inside = sandboxed(["node", pnpm, "add", "./b.tgz"], *mounts)
    assert inside.returncode == 0, inside.stdout + inside.stderr
    subprocess.run(["node", pnpm, "add", "./c.tgz"], cwd=workspace, check=True)
    assert all((workspace / "node_modules" / name).exists() for name in "abc")
    assert not (workspace / ".pnpm-store").exists()


def test_a_prefix_with_a_linked_part_can_be_mounted_whole(shell, tmp_path, home, monkeypatch):
    lay_out(venv := tmp_path / "venv", {"bin/tool": ECHO, "lib/a": "in lib\n"})
    (venv / "lib64").symlink_to("lib")
    monkeypatch.setenv("PATH", f"{venv}/bin:/usr/bin:/bin")
    assert shell(f"cat {venv}/lib64/a", f"--mount={venv}:{venv}:ro").stdout == "in lib\n"


def test_cargos_token_stays_out_of_a_folder_that_rustup_shares(shell, home, monkeypatch):
    lay_out(home / "rust", {"credentials.toml": '[registry]\ntoken = "s3cret"\n'})
    monkeypatch.setenv("RUSTUP_HOME", str(home / "rust"))
    assert shell("cat $RUSTUP_HOME/credentials.toml").stdout == '[registry]\ntoken = ""\n'
