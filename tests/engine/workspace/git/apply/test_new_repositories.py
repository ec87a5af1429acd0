"""The repositories that an isolated run makes, as an apply rebuilds them."""

from support.private_git import shell, subjects


def test_a_new_repository_comes_with_its_history_and_nothing_that_runs(isolate, workspace, trap):
    run = isolate(workspace)
    run.inside(
        f"{trap.functions}\ngit init -q -b trunk; commit one; git tag v1; echo s >s; git add s; "
        "git remote add origin https://a.test/r; hook .git/hooks; monitor .git/config"
    )
    assert run.plan().rebuilt == {".git"}
    assert not (workspace / ".git").exists()
    run.apply()
    told = shell("git fsck --strict; git status -sb; git tag; git remote", workspace)
    assert told.splitlines() == ["## trunk", "A  s", "v1", "origin"]
    shell("git commit -qm mine -- s", workspace)
    run.inside("git config --unset core.fsmonitor; echo 2 >one; git commit -qnm two one")
    run.apply()
    assert subjects(workspace) == ["two", "mine", "one"]
    assert shell("git status --porcelain", workspace) == ""
    assert not trap.springs(workspace)


def test_a_new_submodule_comes_with_its_commits(isolate, repository, upstream):
    run = isolate(repository)
    run._shown.append(upstream)
    run.inside(
        f"git submodule -q add {upstream} lib; (cd lib; git switch -qd; commit inner); "
        "git commit -qam add; git worktree add -q tree; mkdir odd; ln -s ../.git odd/.git; : >odd/f"
    )
    run.finish()
    assert run.apply().rebuilt == {"lib/.git"}
    assert subjects(repository / "lib") == ["inner", "first"]
    assert shell("git status --porcelain", repository) == "?? odd/\n?? tree/\n"
