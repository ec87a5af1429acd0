from crenel.engine.supervisor.hints.ssh import SshHints


def test_a_login_of_gits_that_failed_gets_one_line_unless_its_host_is_granted():
    hints = SshHints(["granted.test"])
    for code, *words in [
        (255, "-p", "2222", "git@a.test"),
        (255, "git@b.test"),
        (255, "git@granted.test"),
        (255, "git@\x1b[2J"),
        (128, "git@no-such-repository.test"),
    ]:
        argv = ["/usr/bin/ssh", "-o", "SendEnv=GIT_PROTOCOL", *words, "git-upload-pack 'a.git'"]
        hints.command_failed({"argv": argv}, code)
    first, second = hints.warnings([{"destination": "b.test:22"}, {"destination": "c.test:5432"}])
    assert "--host a.test:2222`" in first and "--host b.test`" in second
