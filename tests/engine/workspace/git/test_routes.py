"""The host's git runs no program that a sandbox names, during the run or after it."""

import pytest

from support.private_git import shell, subjects
from support.repositories import git

NESTED = "git init -q {0}; git -C {0} commit -qm x --allow-empty; monitor {0}/.git/config"


@pytest.mark.parametrize(
    "script",
    [
        "monitor .git/config; hook .git/hooks",
        "git config extensions.worktreeConfig true; monitor .git/config.worktree",
        "git clone -q --bare . /tmp/a; cp -r /tmp/a a; monitor a/config; echo ../a >.git/commondir",
        "cp -r .git/* .; monitor config; echo 'bare = false' >>config; echo spoilt >.git/HEAD",
        NESTED.format("nested") + "; git add nested; git commit -qm nested",
    ],
)
def test_a_setting_or_hook_stays_inside(session, repository, trap, script):
    session.inside(trap.functions + script)
    assert not trap.springs(repository)


def test_a_gitlink_reaches_the_index_when_the_sandbox_has_gone(session, repository):
    session.inside("git init -q nested; git -C nested commit -qm x --allow-empty; git add nested")
    assert git("ls-files", cwd=repository) == "README\n"
    session.reopen()
    session.finish()
    assert git("ls-files", cwd=repository) == "README\nnested\n"


def test_a_submodules_pointer_is_a_copy(start, repository, submodule, trap):
    script = NESTED.format("other") + "; echo gitdir: $PWD/other/.git >lib/sub/.git"
    start(repository).inside(trap.functions + script + "; monitor .git/modules/lib/sub/config")
    assert not trap.springs(repository, submodule)


@pytest.mark.parametrize("removal", ["git submodule -q deinit lib/sub", "rm -r lib"])
def test_a_repository_made_in_an_uninitialised_submodule(
    start, repository, submodule, trap, removal
):
    shell(removal, repository)
    session = start(repository)
    session.inside(trap.functions + NESTED.format("lib/sub") + "; hook lib/sub/.git/hooks")
    assert not trap.springs(repository)
    session.finish()
    assert subjects(submodule) == ["x"]
    assert not trap.springs(repository, submodule)


@pytest.mark.parametrize("option", ["--exec 'touch $SIGN'", "--strategy ort"])
def test_an_unfinished_rebase_runs_nothing(session, repository, trap, option):
    session.inside(
        f"""{trap.functions} commit one; commit two
        GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi {option.replace("'", '"')} @~2
        echo $SIGN >.git/rebase-merge/strategy; echo -Skey >.git/rebase-merge/gpg_sign_opt"""
    )
    session.finish()
    assert not {"strategy", "gpg_sign_opt"} & {
        file.name for file in (repository / ".git/rebase-merge").iterdir()
    }
    git("rebase", "--continue", cwd=repository)
    assert subjects(repository, "main") == ["two", "one", "first"]
    assert not trap.sign.exists()
    assert ("`exec touch" in session.warnings) == ("exec" in option)


def test_a_sync_runs_none_of_the_users_hooks(session, repository, trap):
    trap.plant(
        """hook .git/hooks; cp .git/hooks/pre-commit .git/hooks/reference-transaction
        git config hook.mine.event reference-transaction; git config hook.mine.command "touch $SIGN"
        monitor .git/config""",
        repository,
    )
    session.inside("commit one")
    assert session.changes
    assert not trap.sign.exists()
