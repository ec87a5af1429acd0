"""Chromium and Firefox, and NSS beneath them, trust the run's CA.

The browsers themselves run only with CRENEL_TEST_BROWSERS=1, and need Debian's `chromium`,
`chromium-headless-shell` and `firefox-esr`.
"""

import os

import pytest

from crenel.engine.guest import nss_modules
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


def test_a_chromium_with_another_home_finds_the_runs_database(sandboxed):
    """A copy of vfychain beside Chromium's data file stands for the browser."""
    need("certutil", "vfychain", "openssl")
    script = f"""{SAVE.format("new.pem")}; cp /usr/bin/vfychain .; touch icudtl.dat
        export HOME=/tmp/other; mkdir -p ~/.pki/nssdb
        certutil -N --empty-password -d sql:$HOME/.pki/nssdb
        {VERIFY.format(".pki/nssdb", "new.pem")}
        ./{VERIFY.format(".pki/nssdb", "new.pem")}"""
    result = sandboxed(script)
    assert result.stdout.split() == ["refused", "trusted"], result.stderr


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


@pytest.mark.parametrize("make", [os.symlink, os.link])
def test_init_writes_to_no_other_file_through_a_link(tmp_path, make):
    (other := tmp_path / "other").touch()
    make(other, tmp_path / "pkcs11.txt")
    nss_modules.register(str(tmp_path))
    assert not other.read_bytes()


def test_firefoxs_policies_name_the_runs_ca(sandboxed):
    need("jq", "openssl")
    script = f"""{SAVE.format("new.pem")}
        for file in /etc/firefox/policies/policies.json $PLAYWRIGHT_FIREFOX_POLICIES_JSON; do
            openssl verify -CAfile $(jq -r .policies.Certificates.Install[0] $file) new.pem
        done"""
    result = sandboxed(script)
    assert result.stdout == "new.pem: OK\n" * 2, result.stderr


def test_the_users_own_policies_for_firefox_stay(sandboxed, tmp_path):
    (own := tmp_path / "firefox").mkdir()
    result = sandboxed("ls /etc/firefox", f"--mount={own}:/etc/firefox:ro")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


# Chromium refuses to use its own sandbox as root, and cannot under Docker.
@pytest.mark.parametrize(
    "browser",
    [
        "/usr/lib/chromium/chromium --headless --no-sandbox --dump-dom",
        "HOME=/tmp/other /usr/lib/chromium/chromium --headless --no-sandbox --dump-dom",
        "HOME=/tmp/other /usr/lib/chromium/chromium-headless-shell --no-sandbox --dump-dom",
        "firefox-esr --headless --screenshot",
        "firefox-esr --headless --profile $(mktemp -d) --screenshot",
    ],
    ids=["chromium", "other-home", "headless-shell", "firefox", "fresh-profile"],
)
def test_a_browser_loads_a_page(sandboxed, site, browser):
    if not os.environ.get("CRENEL_TEST_BROWSERS"):
        pytest.skip("set CRENEL_TEST_BROWSERS=1 to run a real browser")
    result = sandboxed(f"{browser} {site.url('/page')}", *site.allowed)
    assert "/page" in [request.path for request in site.requests], result.stderr
