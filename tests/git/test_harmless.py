import pytest

from crenel.engine.sandbox.git.harmless import Rules
from crenel.engine.sandbox.git.host import HostGit, render

ORIGINAL = [
    ("core.bare", "false"),
    ("core.hookspath", "old"),
    ("core.hookspath", "/dev/null"),
    ("remote.origin.url", "https://a.test/a.git"),
]


def offences(entries, guarded=True):
    return Rules(ORIGINAL, guarded, lambda _: False).offences(entries)


@pytest.mark.parametrize(
    "url",
    ["https://a.test:8443/a/b.git", "ssh://git@a.test/~a/b", "git@a.test:a/b.git", "git://[::1]/a"],
)
def test_a_new_remote_may_have_a_network_address(url):
    assert offences([*ORIGINAL, ("remote.fork.url", url)]) == []


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(
    "entry",
    [
        ("remote.fork.url", "ext::sh"),
        ("remote.fork.url", "helper://a.test/a"),
        ("remote.fork.url", "ssh://-oProxyCommand=x/a"),
        ("remote.fork.url", "a.test:-x"),
        ("remote.fork.url", "https://a.test/a\nb"),
        ("remote.fork.url", None),
        ("remote.fork.uploadpack", "x"),
        ("remote.fork.url.vcs", "x"),
        ("branch.main.remote", "ext::sh"),
        ("branch.main.mergeoptions", "-s x"),
        ("submodule.a.update", "!x"),
        ("url.ext::x.insteadof", "https://"),
        ("alias.st", "!x"),
        ("core.worktree", "/"),
        ("include.path", "x"),
        ("credential.helper", "x"),
        ("filter.a.clean", "x"),
        ("not.yet.invented", "x"),
    ],
)
def test_whatever_could_start_a_program_is_refused(entry, guarded):
    assert offences([*ORIGINAL, entry], guarded) == [entry[0]]


@pytest.mark.parametrize(
    "entry",
    [
        ("remote.fork.url", "../a"),
        ("remote.origin.pushurl", "https://b.test/a.git"),
        ("remote.origin.url", "https://b.test/a.git"),
        ("extensions.worktreeconfig", "true"),
    ],
)
def test_less_may_change_in_the_users_own_repository(entry):
    assert offences([*ORIGINAL, entry]) == [entry[0]]
    assert offences([*ORIGINAL, entry], guarded=False) == []


def test_the_users_settings_can_be_neither_removed_nor_reordered():
    bare, old, current, origin = ORIGINAL
    assert offences([bare, old, origin]) == ["core.hookspath"]
    assert "core.hookspath" in offences([bare, current, old, origin])


def test_git_reads_back_what_is_rendered(workspace):
    entries = [
        ('branch.a."b\\.c.description', ' x\n"y" \\ # \t\udcff '),
        ("a.b", None),
        ("a.c", ""),
    ]
    assert HostGit(workspace).parse(render(entries)) == entries
