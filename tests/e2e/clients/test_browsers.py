"""Chromium, and NSS beneath it, trust the run's CA, and the lasting home keeps none of that trust.

The browser itself runs only with CRENEL_TEST_BROWSERS=1, and needs Debian's `chromium`.
"""

import os

import pytest

from crenel.engine.sandbox import nss_truststore
from crenel.engine.sandbox.home import SandboxHome
from support.backends import need

# Writes the certificate that the proxy shows for a.test into the workspace.
SAVE = "openssl s_client -connect a.test:443 </dev/null 2>&- | openssl x509 -out {}"
VERIFY = "vfychain -d sql:$HOME/{} -u 1 -pp -a {} >/dev/null 2>&1 && echo trusted || echo refused"


@pytest.mark.parametrize("folder", [".pki/nssdb", ".local/share/pki/nssdb"])
def test_nss_trusts_this_run_and_the_users_own_ca_but_no_earlier_run(
    sandboxed, origin_authority, workspace, folder
):
    need("certutil", "vfychain", "openssl")
    (workspace / "own-ca.pem").write_bytes(origin_authority.path.read_bytes())
    (workspace / "own.pem").write_bytes(origin_authority.certificate_pem("own.test"))
    add = f"certutil -d sql:$HOME/{folder} -A -n own -t C,, -i own-ca.pem"
    first = sandboxed(f"rm -r ~/.pki; mkdir -p ~/{folder} && {add} && {SAVE.format('old.pem')}")
    assert first.returncode == 0, first.stderr
    checks = [VERIFY.format(folder, name) for name in ("new.pem", "own.pem", "old.pem")]
    second = sandboxed(";".join([SAVE.format("new.pem"), *checks]))
    assert second.stdout.split() == ["trusted", "trusted", "refused"], second.stderr


def test_the_home_names_the_runs_database_once(tmp_path):
    for _ in range(2):
        nss_truststore.register(SandboxHome(tmp_path, print))
    assert (tmp_path / ".pki/nssdb/pkcs11.txt").read_text().count("name=Crenel") == 1


@pytest.mark.parametrize("link", [".pki", ".pki/nssdb", ".pki/nssdb/pkcs11.txt"])
def test_no_link_in_the_home_is_followed(tmp_path, link):
    (outside := tmp_path / "outside").mkdir()
    (place := tmp_path / "home" / link).parent.mkdir(parents=True)
    place.symlink_to(outside / "file" if place.suffix else outside)
    nss_truststore.register(SandboxHome(tmp_path / "home", print))
    assert not list(outside.iterdir())


def test_chromium_loads_a_page(crenel, bubblewrap, site):
    if not os.environ.get("CRENEL_TEST_BROWSERS"):
        pytest.skip("set CRENEL_TEST_BROWSERS=1 to run a real browser")
    # Chromium refuses to use its own sandbox as root.
    command = ["chromium", "--headless", *["--no-sandbox"] * (os.getuid() == 0), "--dump-dom"]
    result = crenel("run", *bubblewrap, *site.allowed, "--", *command, site.url("/"))
    assert "hello" in result.stdout, result.stderr
