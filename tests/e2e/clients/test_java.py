"""Java trusts the run's CA with no set-up."""

import shutil
import subprocess
from pathlib import Path

from crenel.engine.proxy.ca import CertificateAuthority
from crenel.engine.sandbox.java_truststore import key_store
from support.backends import need

FETCH = """
public class Fetch {
    public static void main(String[] args) throws Exception {
        java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out);
    }
}"""


def test_https_works_in_an_emptied_environment(sandboxed, site, workspace):
    need("java", "javac")
    (workspace / "Fetch.java").write_text(FETCH)
    settings = [f"--mount={folder}:{folder}:ro" for folder in Path("/etc").glob("java*")]
    java = Path(shutil.which("java")).resolve()
    result = sandboxed(["env", "-i", java, "Fetch.java", site.url("/")], *site.allowed, *settings)
    assert result.stdout == "hello", result.stderr


def test_a_jdks_own_store_is_replaced(crenel, bubblewrap, tmp_path, monkeypatch):
    for folder in ("bin", "lib/security"):
        (tmp_path / "jdk" / folder).mkdir(parents=True)
    (store := tmp_path / "jdk/lib/security/cacerts").write_text("its own")
    monkeypatch.setenv("PATH", f"{tmp_path}/jdk/bin:/usr/bin:/bin")
    assert crenel("run", *bubblewrap, "cmp", store, "/crenel/run/cacerts").returncode == 0
    assert store.read_text() == "its own"


def test_keytool_reads_every_root_with_the_usual_password(tmp_path):
    need("keytool")
    bundle = b"# A comment\n".join(CertificateAuthority(name).pem for name in ("First", "Second"))
    (store := tmp_path / "store").write_bytes(key_store(bundle))
    command = ["keytool", "-list", "-v", "-keystore", store, "-storepass", "changeit"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "CN=First" in listing and "CN=Second" in listing
