"""The ssh grant through real sandboxes, with a real sshd, ssh-agent and git."""

import subprocess
import sys

import pytest

from support.backends import PYTHON_MOUNTS
from support.fixtures import CRENEL
from support.grants import files_holding
from support.repositories import bare_repository, git
from support.ssh import USER, make_key

COMMIT = "git -c user.name=A -c user.email=a@a.test commit -q --allow-empty -m"


@pytest.fixture
def run(crenel, bubblewrap):
    """Runs a script with the grant on one back end, where the back end plays no part."""
    return lambda script, *flags: crenel(
        "run", *bubblewrap, "--grant=ssh", *flags, "--", "sh", "-c", script
    )


def test_git_logs_in_to_the_granted_host_and_to_no_other(
    sandboxed, ssh_user, tmp_path, events, crenel, crenel_home
):
    repository = bare_repository(tmp_path)
    granted, other = ssh_user.server("a.test"), ssh_user.server("b.test")
    ssh_user.append(ssh_user.config, f"Host work\nHostName a.test\nPort {granted.port}")
    assert ssh_user.grant("--host=work").returncode == 0
    result = sandboxed(
        f"""set -e; test -S "$SSH_AUTH_SOCK"; git clone -q work:{repository}; cd repo
        {COMMIT} second; git push -q; ssh-add -L
        ! ssh -n -o BatchMode=yes -o StrictHostKeyChecking=no -p {other.port} b.test echo in""",
        *("--grant=ssh", *granted.flags, *other.flags),
        f'--rule=net allow_tcp "{other.destination}"',
    )
    assert result.returncode == 0, result.stderr
    assert git("log", "-1", "--format=%s", cwd=repository) == "second\n"
    assert result.stdout.split()[:2] == ssh_user.key.split() and other.connections == 1
    assert "ssh is granted: your ssh-agent logs in to work" in result.stderr
    assert "is not that of a granted host" in result.stderr and "ssh to" not in result.stderr
    logins = [(each["host"], each["port"], each["user"]) for each in events("net.ssh_signed")]
    assert logins == [("a.test", granted.port, USER)] * 2
    (refusal,) = events("net.ssh_refused")
    assert "is not that of a granted host" in refusal["reason"]
    listed = crenel("audit", "--list", "--type=credential")
    assert listed.returncode == 0 and listed.stdout.count("signed a login to a.test") == 2
    private = (ssh_user.folder / "id").read_text().splitlines()[3]
    assert not files_holding(crenel_home, private)


def test_more_clients_than_are_served_at_once_all_get_their_answer(sandboxed, ssh_user):
    ssh_user.grant("--sign")
    code = """if True:
        import os, socket
        clients = [socket.socket(socket.AF_UNIX) for _ in range(100)]
        for client in clients:
            client.connect(os.environ["SSH_AUTH_SOCK"])
            client.sendall(bytes([0, 0, 0, 1, 11]))
        for client in clients:
            with client, client.makefile("rb") as replies:
                print(replies.read(5)[4])"""
    result = sandboxed([sys.executable, "-c", code], "--grant=ssh", *PYTHON_MOUNTS)
    assert result.stdout == "12\n" * 100, result.stderr


def test_every_kind_of_host_key_and_a_certificate_are_recognised(run, ssh_user):
    folder = ssh_user.folder
    servers = [ssh_user.server(f"{kind}.test", kind) for kind in ("rsa", "ecdsa")]
    listed, authority = ssh_user.known_hosts.read_text(), make_key(folder / "ca")
    for name, principal in (("cert.test", "cert.test"), ("wrong.test", "other.test")):
        servers.append(
            ssh_user.server(name, "ed25519", f"HostCertificate={folder}/{name}-cert.pub")
        )
        certify = ["-s", folder / "ca", "-h", "-I", name, "-n", principal, folder / f"{name}.pub"]
        subprocess.run(["ssh-keygen", "-q", *certify], check=True)
    ssh_user.known_hosts.write_text(listed)
    subprocess.run(["ssh-keygen", "-H", "-f", ssh_user.known_hosts], check=True)
    ssh_user.append(ssh_user.known_hosts, f"@cert-authority *.test {authority}")
    ssh_user.grant(*(f"--host={server.destination}" for server in servers))
    script = [f"{server.ssh} echo {server.destination}" for server in servers]
    script[-1] = script[-1].replace("ssh ", "ssh -o StrictHostKeyChecking=no ", 1)
    result = run(";".join(script), *(flag for server in servers for flag in server.flags))
    assert result.stdout.split() == [server.destination for server in servers[:3]], result.stderr
    assert "is not that of a granted host" in result.stderr


def test_the_users_choice_of_key_and_their_own_limits_on_it_hold(run, ssh_user, events):
    server = ssh_user.server("a.test", accepts="second")
    ssh_user.append(ssh_user.known_hosts, f"a.test {server.key}")
    ssh_user.add_key("second", "-H", ssh_user.known_hosts, "-h", "a.test")
    ssh_user.append(ssh_user.config, f"IdentityFile {ssh_user.folder}/second\nIdentitiesOnly yes")
    ssh_user.grant(f"--host={server.destination}")
    result = run(f"{server.ssh} -v true", *server.flags)
    assert result.returncode == 0 and result.stderr.count("Offering public key") == 1
    assert len(events("net.ssh_signed")) == 1


def test_the_agent_cannot_be_changed_forwarded_or_made_to_sign_anything_else(run, ssh_user):
    server = ssh_user.server("a.test")
    ssh_user.grant(f"--host={server.destination}")
    before = ssh_user.ssh_add("-L")
    result = run(
        f"""ssh-add -L >key.pub; ssh-keygen -q -t ed25519 -N '' -f own
        for each in 'ssh-add own' 'ssh-add -D' 'ssh-add -T key.pub' \
            'ssh-keygen -Y sign -n git -f key.pub own' \
            '{server.ssh} -A ssh-add -T {ssh_user.folder}/id.pub'
        do $each >/dev/null && echo "$each"; done""",
        *server.flags,
    )
    assert result.stdout == "" and ssh_user.ssh_add("-L") == before
    for reason in ("add a key", "remove keys", "is no login", "ssh --sign", "cannot be forwarded"):
        assert reason in result.stderr


def test_a_commit_and_a_tag_are_signed_and_verify_on_the_host(
    sandboxed, ssh_user, workspace, events
):
    key = ssh_user.add_key("signing")
    git("init", "-q", cwd=workspace)
    git("config", "--global", "gpg.format", "ssh")
    git("config", "--global", "user.signingkey", ssh_user.folder / "signing.pub")
    git("config", "--global", "tag.gpgsign", "true")
    git("config", "commit.gpgsign", "true", cwd=workspace)
    git("config", "gpg.ssh.program", "/absent/op-ssh-sign", cwd=workspace)
    ssh_user.grant("--sign")
    result = sandboxed(
        f"""set -e; {COMMIT} signed; git -c user.name=A -c user.email=a@a.test tag -m one v1
        echo {key} >/tmp/key.pub; ! ssh-keygen -Y sign -n file -f /tmp/key.pub </tmp/key.pub
        echo {ssh_user.key} >/tmp/id.pub
        ! ssh-keygen -Y sign -n git -f /tmp/id.pub </tmp/id.pub""",
        "--grant=ssh",
    )
    assert result.returncode == 0 and "unsigned" not in result.stderr, result.stderr
    (signers := ssh_user.folder / "signers").write_text(f"a@a.test {key}\n")
    verifying = ["-c", f"gpg.ssh.allowedSignersFile={signers}", "-c", "gpg.ssh.program=ssh-keygen"]
    git(*verifying, "verify-commit", "HEAD", cwd=workspace)
    git(*verifying, "verify-tag", "v1", cwd=workspace)
    assert [each["digest"][:7] for each in events("net.ssh_signed")] == ["sha512:"] * 2
    assert len(events("net.ssh_refused")) == 2


def test_a_repository_that_turns_signing_off_stays_unsigned(run, ssh_user, workspace):
    git("init", "-q", cwd=workspace)
    git("config", "commit.gpgsign", "false", cwd=workspace)
    ssh_user.grant("--sign")
    result = run(f"{COMMIT} plain; git init -q /tmp/a; cd /tmp/a; {COMMIT} a; git cat-file -p HEAD")
    assert "SSH SIGNATURE" in result.stdout
    assert "SSH SIGNATURE" not in git("cat-file", "-p", "HEAD", cwd=workspace)


def test_revoking_and_narrowing_reach_a_live_run(crenel, bubblewrap, ssh_user, workspace):
    servers = ssh_user.server("a.test"), ssh_user.server("b.test")
    ssh_user.grant(*(f"--host={server.destination}" for server in servers))
    script = "while read -r line; do $line; echo $?; done"
    flags = [*bubblewrap, "--grant=ssh", *servers[0].flags, *servers[1].flags]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*CRENEL, "run", *flags, "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=workspace, text=True, **pipes) as live:

        def logs_in(server):
            print(f"{server.ssh} true", file=live.stdin, flush=True)
            return live.stdout.readline() == "0\n"

        assert logs_in(servers[1])
        ssh_user.grant(f"--host={servers[0].destination}")
        assert logs_in(servers[0]) and not logs_in(servers[1])
        assert crenel("revoke", "ssh").returncode == 0
        assert not logs_in(servers[0])
        assert "the grant ssh was revoked" in live.communicate()[1]


def test_a_run_does_not_start_without_what_the_grant_needs(run, ssh_user, monkeypatch):
    server = ssh_user.server("a.test")
    assert "ssh is not granted" in run("true").stderr
    ssh_user.grant(f"--host={server.destination}", "--sign")
    assert "Leave out `-e SSH_AUTH_SOCK`" in run("true", "-eSSH_AUTH_SOCK").stderr
    folder = ssh_user.agent.args[-1].parent
    assert "could replace your ssh-agent's socket" in run("true", f"-m{folder}:/mnt:rw").stderr
    ssh_user.ssh_add("-D")
    assert "has no keys" in run("true").stderr
    ssh_user.add_key("other")
    assert "with which the grant ssh signs" in run("true").stderr
    monkeypatch.delenv("SSH_AUTH_SOCK")
    assert "$SSH_AUTH_SOCK is not set" in run("true").stderr
    ssh_user.append(ssh_user.known_hosts, f"@revoked * {server.key}")
    assert "has left your known_hosts" in run("true").stderr


def test_without_a_grant_the_summary_says_which_one_git_needs(crenel, bubblewrap):
    result = crenel(
        *("run", *bubblewrap, "--add-host=github.com:127.0.0.1", "--"),
        *("git", "ls-remote", "git@github.com:a/b.git"),
    )
    (line,) = (line for line in result.stderr.splitlines() if "crenel grant ssh" in line)
    assert "--host github.com`" in line and "--grant github" in line
