"""Which of the host's files the mounts show and cover."""

import shutil
import subprocess
from pathlib import Path

from support.backends import need


def test_a_link_left_higher_up_in_the_repository_shows_nothing(
    crenel, bubblewrap, workspace, tmp_path, monkeypatch
):
    for folder in (".git", "part", "tools/bin", "../private"):
        (workspace / folder).mkdir(parents=True)
    shutil.copy(shutil.which("echo"), workspace / "tools/bin/built")
    (secret := tmp_path / "private/script").write_text("secret")
    secret.chmod(0o755)
    (workspace / "tools/lib").symlink_to(secret.parent)
    (workspace / "tools/bin/planted").symlink_to(secret)
    monkeypatch.setenv("PATH", f"{workspace}/tools/bin:/usr/bin:/bin")
    script = f"built works; cat ../tools/lib/script {secret}"
    result = crenel("run", *bubblewrap, "sh", "-c", script, cwd=workspace / "part")
    assert result.stdout == "works\n"


def test_an_environment_on_one_of_uvs_pythons_runs(
    crenel, bubblewrap, workspace, tmp_path, monkeypatch
):
    (folder := tmp_path / "data/uv/python/3.13/bin").mkdir(parents=True)
    (workspace / "python").symlink_to(shutil.copy(shutil.which("echo"), folder / "python"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("UV_PYTHON_INSTALL_DIR", raising=False)
    assert crenel("run", *bubblewrap, "./python", "runs").stdout == "runs\n"


def test_the_processors_are_described(sandboxed):
    file = Path("/sys/devices/system/cpu/possible")
    assert sandboxed(["cat", file]).stdout == file.read_text()


def test_tools_in_the_home_run_and_the_rest_of_it_is_hidden(
    crenel, bubblewrap, tmp_path, monkeypatch
):
    """The folders are laid out as nvm, pyenv and `pip install --user` lay them out."""
    need("/usr/bin/python3")
    home = tmp_path / "home"
    node, pyenv, local = (home / name for name in (".nvm/versions/node/v22", ".pyenv", ".local"))
    monkeypatch.setenv("HOME", str(home))
    site = subprocess.getoutput("/usr/bin/python3 -m site --user-site")
    files = {
        node / "lib/node_modules/tool/cli": f"#!/bin/sh\ncat {node}/lib/node_modules/other/word",
        node / "lib/node_modules/other/word": "nvm\n",
        pyenv / "shims/shimmed": f"#!/bin/sh\nexec {pyenv}/libexec/pyenv",
        pyenv / "libexec/pyenv": f"#!/bin/sh\nexec {pyenv}/versions/$(cat {pyenv}/version)/real",
        pyenv / "version": "3",
        pyenv / "versions/3/real": "#!/bin/sh\necho pyenv",
        local / "bin/installed": "#!/usr/bin/python3\nimport installed_module",
        Path(site, "installed_module.py"): "print('pip')",
        **dict.fromkeys((local / "share/keyring", home / ".nvm/.npmrc", home / ".netrc"), "secret"),
    }
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        path.chmod(0o755)
    (node / "bin").mkdir()
    (node / "bin/tool").symlink_to("../lib/node_modules/tool/cli")
    monkeypatch.setenv("PATH", f"{node}/bin:{pyenv}/shims:{local}/bin:/usr/bin:/bin")
    script = f"tool; shimmed; installed; grep -r secret {home}"
    assert crenel("run", *bubblewrap, "sh", "-c", script).stdout == "nvm\npyenv\npip\n"
