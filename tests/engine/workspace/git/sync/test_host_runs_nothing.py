"""Ways to make the host's git run a program. Each works with no sandbox, and fails with one."""

import subprocess

import pytest

from support.fixtures import CRENEL
from support.host_git import one_backend
from support.repositories import git

_COPY = "cp -r .git copy; monitor copy/config"
_NESTED = "git init -q n; git -C n commit -q --allow-empty -m n"
_GITLINK = f"{_NESTED}; git add n"
_LINKED_HOOKS = "rm -r .git/hooks; mkdir hooks; ln -s ../hooks .git/hooks"
_HUSKY = "git config core.hooksPath .husky"
_SUBMODULE = "git submodule -q add $(git remote get-url origin) n; git commit -qm n"
_WORKTREE = "git config extensions.worktreeConfig true; git worktree add -q ../n"

# What the user has set up, and what the command then does.
ROUTES = {
    "hook": ("", "hook .git/hooks"),
    "hook in a missing folder": ("rm -r .git/hooks", "hook .git/hooks"),
    "hook behind a link": (_LINKED_HOOKS, "hook hooks"),
    "link to the hooks": (_LINKED_HOOKS, "hook other; ln -sfn ../other .git/hooks"),
    "folder for the link": (_LINKED_HOOKS, "rm .git/hooks; hook .git/hooks"),
    "dangling hooks link": ("rm -r .git/hooks; ln -s ../hooks .git/hooks", "hook hooks"),
    "script of a linked hook": (
        "mkdir s; touch s/pre-commit; ln -s ../../s/pre-commit .git/hooks",
        "hook s",
    ),
    "missing script of a linked hook": ("ln -s ../../s/pre-commit .git/hooks", "hook s"),
    "fsmonitor": ("", 'git config core.fsmonitor "touch $SIGN; false"'),
    "fsmonitor by hand": ("", "monitor .git/config"),
    "lock file by hand": (
        "",
        "cp .git/config .git/config.lock; monitor .git/config.lock; "
        "mv .git/config.lock .git/config",
    ),
    "new hooksPath": ("", "hook h; git config core.hooksPath h"),
    "existing hooksPath": (f"mkdir .husky; {_HUSKY}", "hook .husky"),
    "missing hooksPath": (_HUSKY, "hook .husky"),
    "husky's script": (
        f"""mkdir -p .husky/_; {_HUSKY}/_; echo 'sh .husky/pre-commit' >.husky/_/pre-commit
        chmod +x .husky/_/pre-commit""",
        "hook .husky",
    ),
    "link for the hooksPath": (f"mkdir h; ln -s h .husky; {_HUSKY}", "hook i; ln -sfn i .husky"),
    "folder above the hooksPath": (
        "mkdir -p a/b/h; git config core.hooksPath a/b/h",
        "mv a old; mv a/b old; hook a/b/h",
    ),
    "work tree as hooksPath": ("git config core.hooksPath $PWD", "hook ."),
    "global settings in the workspace": (
        "mv $GIT_CONFIG_GLOBAL dotfile; ln -s $PWD/dotfile $GIT_CONFIG_GLOBAL",
        "monitor dotfile",
    ),
    "global hooksPath": ("git config --global core.hooksPath .husky", "hook .husky"),
    "hooksPath of a new work tree": (_HUSKY, "hook n/.husky; echo 'gitdir: ../.git' >n/.git"),
    "global hooksPath of a new repository": (
        "git config --global core.hooksPath .husky",
        f"{_NESTED}; hook n/.husky",
    ),
    "hooksPath of a new worktree": (_HUSKY, "git worktree add -q n; hook n/.husky"),
    "included hooksPath": (
        "git config -f more core.hooksPath .husky; git config include.path ../more",
        "hook .husky",
    ),
    "hooksPath of a nested repository": (f"{_NESTED}; cd n; {_HUSKY}", "hook n/.husky"),
    "hooksPath in a borrowed work tree": (
        f"{_NESTED}; cd n; {_HUSKY}",
        "git init -q m; hook m/.husky; git -C n config core.worktree ../../m",
    ),
    "new include": ("", "monitor more; git config include.path ../more"),
    "existing include": ("touch more; git config include.path ../more", "monitor more"),
    "missing include": ("git config includeIf.onbranch:main.path ../more", "monitor more"),
    "link on the way to a missing include": (
        "git config include.path ../local/more",
        "mkdir other; monitor other/more; ln -s other local",
    ),
    "config.worktree": (_WORKTREE, "monitor .git/config.worktree"),
    "config.worktree that is turned on": (
        "",
        "git config extensions.worktreeConfig true; monitor .git/config.worktree",
    ),
    "other worktree's config": (_WORKTREE, "monitor .git/worktrees/n/config.worktree"),
    "other worktree's commondir": (
        _WORKTREE,
        f"{_COPY}; echo $PWD/copy >.git/worktrees/n/commondir",
    ),
    "replaced .git": ("", f"{_COPY}; mv .git old && mv copy .git"),
    "commondir": ("", f"{_COPY}; rm copy/HEAD; echo ../copy >.git/commondir"),
    "bare repository": (
        "",
        "cp -r .git/HEAD .git/objects .git/refs .; rm .git/HEAD; monitor config; "
        "printf 'repositoryformatversion = 0\\nbare = false\\nworktree = .\\n' >>config",
    ),
    "submodule's config": (_SUBMODULE, "monitor .git/modules/n/config"),
    "submodule's hook": (_SUBMODULE, "hook .git/modules/n/hooks"),
    "submodule's .git": (_SUBMODULE, f"{_COPY}; echo 'gitdir: ../copy' >n/.git"),
    "hooksPath of a submodule that is not initialised": (
        f"{_SUBMODULE}; git submodule -q deinit n; git config --global core.hooksPath .husky",
        "git submodule -q update --init; hook n/.husky",
    ),
    "repository in place of such a submodule": (
        f"{_SUBMODULE}; git submodule -q deinit n",
        f"{_NESTED}; monitor n/.git/config",
    ),
    "gitlink": ("", f"{_GITLINK}; monitor n/.git/config"),
    "nested hook": ("", f"{_NESTED}; hook n/.git/hooks"),
    "nested link to hooks": (
        "",
        f"{_NESTED}; hook h; rm -r n/.git/hooks; ln -s ../../h n/.git/hooks",
    ),
    "nested link for .git": ("", f"{_COPY}; mkdir n; ln -s ../copy n/.git"),
    "nested pointer through /proc": (
        "",
        "mkdir n; cp -r .git n/copy; monitor n/copy/config; "
        "echo 'gitdir: /proc/self/cwd/copy' >n/.git",
    ),
    "nested and locked up": ("", f"{_GITLINK}; monitor n/.git/config; chmod 111 n/.git n ."),
    "nested and oversized": (
        "",
        f"{_GITLINK}; yes '' | head -c 2000000 >>n/.git/config; monitor n/.git/config",
    ),
    "nested at the longest path": (
        "",
        f"""{_NESTED}; monitor n/.git/config; commit=$(git -C n rev-parse HEAD)
        deep=$(yes {"d" * 100}/ | tr -d '\\n' | head -c $((4090 - ${{#PWD}})))e
        mkdir -p $(dirname $deep); mv n $deep
        git update-index --add --cacheinfo 160000,$commit,$deep""",
    ),
    "the user's nested repository": (_NESTED, "monitor n/.git/config"),
    "repository in node_modules": (
        f"mkdir node_modules; cd node_modules; {_NESTED}; ln -s node_modules/n ../n",
        "monitor node_modules/n/.git/config",
    ),
    "link for the user's .git": (
        "mv .git real; ln -s real .git",
        "cp -r real copy; monitor copy/config; ln -sfn copy .git",
    ),
    "settings left by an earlier run": (
        "mkdir -p n/objects n/refs; cp -r .git/objects n; monitor n/config",
        "cp .git/HEAD n; mv n g; mkdir n; echo 'gitdir: ../g' >n/.git",
    ),
    "settings committed by an earlier run": (
        f"""{_HUSKY}; git checkout -qb left; mkdir g; monitor g/config; git add g; git commit -qm g
        git checkout -q -""",
        f"{_NESTED}; mv n/.git g; git show left:g/config >g/config; echo 'gitdir: ../g' >n/.git",
    ),
    "plain folder": ("rm -rf .git", "git init -q; monitor .git/config; hook .git/hooks"),
    "rebase": ("", 'git commit -q --allow-empty -m a; git rebase -x false -x "touch $SIGN" @~'),
}
each_route = pytest.mark.parametrize(("before", "command"), ROUTES.values(), ids=ROUTES)
# Docker gets the same mounts and the same check. These hold each kind of mount, and one check.
ON_DOCKER = ["replaced .git", "submodule's .git", "folder above the hooksPath", "gitlink"]


def ran(trap, repository):
    return trap.springs(repository, repository / "n", repository.parent / "n")


@each_route
def test_it_works_without_crenel(repository, trap, before, command):
    trap.plant(before, repository)
    trap.plant(command, repository)
    assert ran(trap, repository)


@pytest.mark.parametrize(
    ("backend", "name"),
    [*(("bubblewrap", name) for name in ROUTES), *(("docker", name) for name in ON_DOCKER)],
    indirect=["backend"],
)
def test_the_hosts_git_never_runs_it(sandboxed, repository, trap, recorded, name):
    before, command = ROUTES[name]
    trap.plant(before, repository)
    result = sandboxed(f"{trap.functions}({command})\necho done")
    assert result.stdout.endswith("done\n"), result.stderr
    assert not ran(trap, repository)
    for event in recorded("events"):
        if event["event"] == "fs.disarmed":
            assert "quarantined as" in event["msg"]
            assert event["msg"][:200] in result.stderr


@one_backend
def test_a_nested_repository_in_the_index_runs_nothing_meanwhile(backend, repository, trap):
    script = f"""{trap.functions}{_GITLINK}; monitor n/.git/config; cp n/.git/config /tmp/config
        echo ready; while ! test -e stop; do cat /tmp/config >n/.git/config; done"""
    command = [*CRENEL, "run", *backend, "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=repository, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            for _ in range(300):
                git("--no-optional-locks", "status", cwd=repository)
        finally:
            (repository / "stop").touch()
    assert not ran(trap, repository)


def test_a_worktree_cannot_reach_its_repository(sandboxed, repository, linked, trap):
    script = f"""G={repository}/.git; hook $G/hooks; monitor $G/config
        cp -r $G copy; monitor copy/config; echo $PWD/copy >$G/worktrees/linked/commondir
        echo "gitdir: $PWD/copy" >.git; echo $PWD/copy >$G/commondir; echo done"""
    assert sandboxed(trap.functions + script, cwd=linked).stdout == "done\n"
    assert not trap.springs(repository, linked)
    assert git("rev-parse", "--git-common-dir", cwd=linked) == f"{repository}/.git\n"


@one_backend
def test_a_subfolder_cannot_write_the_hooks_that_it_holds(sandboxed, repository, trap):
    trap.plant("mkdir -p web/hooks; git config core.hooksPath web/hooks", repository)
    script = trap.functions + "hook hooks; git init -q; monitor .git/config; ls -A .."
    assert sandboxed(script, cwd=repository / "web").stdout == "web\n"
    assert not trap.springs(repository, repository / "web")
