"""The commits of an isolated run, as an apply puts them on the user's branch."""

import pytest

from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace.git import revert
from support.private_git import shell, state_of, subjects


def status(folder):
    return shell("git fsck --strict --no-dangling; git status --porcelain", folder).splitlines()


def test_a_fast_forward_keeps_ids_and_staged_work_and_can_be_undone(isolate, repository):
    shell("seq 9 >n; git add n; git commit -qm n", repository)
    run = isolate(repository)
    tip = run.inside("sed -i s/1/one/ n; git commit -qam one; commit two; git rev-parse HEAD")
    run.inside("git mv README READ; echo x >loose; echo A=b >.env; git add .env")
    shell("sed -i s/5/five/ n; echo m >mine; git add .; sed -i s/9/nine/ n", repository)
    before, objects = state_of(repository), {*repository.glob(".git/**/*")}
    assert [line.split()[1] for line in run.plan().commits] == ["one", "two"]
    assert {*repository.glob(".git/**/*")} == objects
    plan = run.apply()
    assert shell("git rev-parse HEAD", repository) == tip
    assert status(repository) == ["R  README -> READ", "A  mine", "MM n", "?? .env", "?? loose"]
    assert shell("git show :n", repository).split()[::4] == ["one", "five", "9"]
    assert not run.plan().changes
    revert.apply([each._replace(old=each.new, new=each.old) for each in plan.changes], "undo")
    for listing in (
        "ls-files --stage -v",
        "for-each-ref --format=%(refname):%(objectname):%(symref)",
    ):
        assert state_of(repository)[listing] == before[listing]


def test_the_run_can_unstage_what_an_earlier_apply_staged(isolate, repository):
    shell("echo m >mine; git add mine", repository)
    run = isolate(repository)
    run.inside("echo x >draft; git add draft")
    run.apply()
    assert status(repository) == ["A  draft", "A  mine"]
    run.inside("git reset -q")
    run.apply()
    assert status(repository) == ["A  mine", "?? draft"]


def test_agents_that_all_commit_the_users_edits_are_replayed(isolate, repository, trap):
    shell("seq 9 >n; git add n; git commit -qm n; sed -i '2,8s/$/ mine/' n; seq 9 >new", repository)
    runs = [isolate(repository) for _ in range(3)]
    for line, run in zip((3, 5, 7), runs, strict=True):
        run.inside(
            f"sed -i '{line}s/.*/agent/' n new; echo '* merge=x filter=x' >.gitattributes; "
            f"git add -A; git commit -qm a{line} --author 'Agent <a@a.test>'; commit b{line}"
        )
    trap.plant(
        "hook .git/hooks; cp .git/hooks/pre-commit .git/hooks/reference-transaction; "
        'git config merge.x.driver "touch $SIGN"; git config filter.x.clean "touch $SIGN; cat"',
        repository,
    )
    for run in runs:
        run.apply()
    assert not trap.sign.exists()
    assert subjects(repository) == ["b7", "a7", "b5", "a5", "b3", "a3", "n", "first"]
    assert shell("git log -1 --format=%an HEAD^", repository) == "Agent\n"
    assert (repository / "n").read_text().count("agent") == 3
    assert status(repository) == []
    runs[1].inside(
        "commit later; commit amended later; git reset -q --soft HEAD~2; git commit -qm c"
    )
    runs[1].apply()
    assert subjects(repository)[:2] == ["c", "b7"]
    assert status(repository) == []


def test_edits_that_the_user_has_revised_since_the_run_committed_them_stay(isolate, repository):
    shell("echo draft | tee README staged", repository)
    run = isolate(repository)
    run.inside("echo a >a; git add -A; git commit -qm all")
    shell("commit final README; echo final >staged; git add staged", repository)
    assert "README, staged" in run.apply().notes[-1]
    assert shell("git show HEAD:README :staged HEAD:a", repository).split() == [
        "final",
        "final",
        "a",
    ]
    assert status(repository) == ["M  staged"]


def test_a_change_that_only_a_commit_holds_is_named(isolate, repository):
    shell("echo mine >README", repository)
    run = isolate(repository)
    run.inside("git add README; commit hidden Makefile; rm Makefile")
    for plan in (run.plan(), run.plan("work")):
        assert plan.notes[-1].endswith("lacks them: Makefile")


def test_commits_come_after_the_user_has_rewritten_and_pruned_their_history(isolate, repository):
    shell("commit dropped", repository)
    run = isolate(repository)
    run.inside("git tag -a v1 -m v1; commit one")
    shell(
        "git reset -q --hard HEAD^; git switch -qc other; git reflog expire --expire=all --all; "
        "git gc -q --prune=now",
        repository,
    )
    run.apply()
    assert subjects(repository) == ["one", "first"]
    assert subjects(repository, "main") == ["first"]
    assert subjects(repository, "v1") == ["dropped", "first"]
    assert status(repository) == []


def test_a_rewrite_moves_an_unmoved_branch_and_else_comes_as_one_commit(isolate, repository):
    shell("commit draft a", repository)
    first, second = isolate(repository), isolate(repository)
    first.inside("git commit -q --amend -m final")
    second.inside("echo b >b; git add b; git commit -q --amend -m both")
    assert "loses" in first.apply().notes[0]
    assert "as one commit" in second.apply().notes[0]
    assert subjects(repository) == ["both", "final", "first"]
    assert status(repository) == []


@pytest.mark.parametrize(
    "script",
    [
        "git switch -qc side; commit one; git switch -q -; commit two; git merge -q side >&2",
        "commit one; git update-ref refs/remotes/origin/topic HEAD",
    ],
)
def test_merges_and_pushed_commits_keep_their_ids(isolate, repository, script):
    run = isolate(repository)
    tip = run.inside(f"{script}; git rev-parse HEAD")
    shell("commit mine", repository)
    run.apply()
    assert shell("git rev-parse HEAD^2", repository) == tip
    assert subjects(repository, "--first-parent") == ["Merge: Work of the run", "mine", "first"]
    assert status(repository) == []


@pytest.mark.parametrize(
    ("inside", "outside", "said"),
    [
        ("commit one README", "commit two README", "those on main conflict in README"),
        ("mkdir d; commit one d/f", "commit two d", "those on main conflict in d"),
        ("commit one README", "echo 2 >README; git add .", "you have staged conflict in README"),
        ("git switch -q dev; commit one", "true", "has switched to dev"),
        ("commit one; git merge -q --no-commit dev 2>&1", "true", "left a merge unfinished"),
        ("commit one", "git merge -q --no-ff --no-commit dev 2>&1", "you have a merge under way"),
        ("commit one", "rm -rf .git", "no longer a repository"),
    ],
)
def test_what_cannot_be_merged_is_a_conflict(isolate, repository, inside, outside, said):
    shell("git switch -qc dev; commit dev; git switch -q main", repository)
    run = isolate(repository)
    run.inside(inside)
    shell(outside, repository)
    (conflict,) = run.plan().conflicts
    assert said in conflict


def test_committed_edits_follow_a_rename_on_either_side(isolate, repository):
    shell("seq 9 >a; seq 11 19 >b; git add a b; git commit -qm both", repository)
    run = isolate(repository)
    run.inside("git mv a a2; sed -i s/12/run/ b; git commit -qam theirs")
    shell("git mv b b2; sed -i s/2/user/ a; git commit -qam mine", repository)
    revert.apply(run.plan().prepare(), "apply")
    assert shell("git ls-tree --name-only HEAD", repository).split() == ["README", "a2", "b2"]
    assert shell("git show HEAD:a2 HEAD:b2", repository).split()[1::9] == ["user", "run"]


def test_files_wait_for_the_users_rebase(isolate, repository):
    run = isolate(repository)
    run.inside("echo x >loose")
    shell("commit mine; ! git rebase -q --exec false HEAD^", repository)
    assert run.plan().conflicts == ["you have a rebase under way. Finish or abort it first"]
    assert not run.plan(branch="work").conflicts


def test_a_plan_is_refused_after_a_switch_and_under_a_lock(isolate, repository, monkeypatch):
    monkeypatch.setattr(revert, "LOCK_WAIT", 0)
    run = isolate(repository)
    run.inside("commit one")
    plan = run.plan()
    for name in ("index", "HEAD", shell("git symbolic-ref HEAD", repository).strip()):
        (lock := repository / f".git/{name}.lock").touch()
        with pytest.raises(CrenelError, match=f"{name}.lock exists"):
            revert.require_unlocked(plan.changes)
        lock.unlink()
    shell("git switch -qc b", repository)
    with pytest.raises(CrenelError, match="switched branches"):
        plan.prepare()


def test_other_refs_come_and_none_of_the_users_moves(isolate, repository):
    shell("git branch dev; git branch old; git tag v0", repository)
    run = isolate(repository)
    run.inside(
        "git switch -q dev; commit d; git tag -f v0; git switch -qc taken main; commit t; "
        "git branch -qD old; git tag old-main main; git switch -qc feature main; commit f; "
        "git config branch.feature.remote origin; git config core.pager evil; "
        "echo s >README; git stash -q; git replace dev taken"
    )
    shell("git branch taken", repository)
    notes = "\n".join(run.apply().notes)
    assert all(part in notes for part in ("dev-from-sandbox", "deleted old"))
    listing = shell("git for-each-ref --format='%(refname:short) %(subject)'", repository)
    tips = dict(line.split(" ", 1) for line in listing.splitlines())
    assert tips.pop("stash").startswith("WIP on feature")
    assert {name: tip for name, tip in tips.items() if tip != "first"} == {
        **dict.fromkeys(("main", "feature"), "f"),
        **dict.fromkeys(("dev-from-sandbox", "v0-from-sandbox"), "d"),
        "taken-from-sandbox": "t",
    }
    assert {"dev", "old", "v0", "taken", "old-main"} < tips.keys()
    config = shell("git branch --show-current; git config --local -l", repository)
    assert config.startswith("main\n") and "feature.remote" in config and "pager" not in config
    run.inside("commit g")
    run.apply()
    assert subjects(repository, "feature") == subjects(repository) == ["g", "f", "first"]


def test_a_submodule_that_is_replayed_is_named_by_its_new_commit(isolate, repository, submodule):
    shell("git init -q nested", repository)
    run = isolate(repository)
    run.inside("(cd lib/sub; commit inner); git commit -qam bump; cd nested; commit root")
    shell("commit mine", submodule)
    assert [line.split()[0] for line in run.apply().commits[:2]] == ["lib/sub:", "nested:"]
    assert subjects(submodule) == ["inner", "mine", "first"]
    assert subjects(repository)[0] == "bump"
    assert subjects(repository / "nested") == ["root"]
    assert status(repository) == ["?? nested/"]


def test_a_linked_worktree_and_a_shallow_sha256_clone_take_commits(
    isolate, repository, linked, tmp_path
):
    shell(
        "git init -q --object-format=sha256 deep; (cd deep; commit a; commit b); "
        'git clone -q --depth 1 "file://$PWD/deep" shallow',
        tmp_path,
    )
    for folder, oldest in ((linked, "first"), (tmp_path / "shallow", "b")):
        run = isolate(folder)
        run.inside("commit one")
        shell("commit mine", folder)
        run.apply()
        assert subjects(folder) == ["one", "mine", oldest]
        assert status(folder) == []
    assert subjects(repository) == ["first"]


def test_a_folder_with_no_git_has_an_empty_plan(isolate, workspace):
    run = isolate(workspace)
    run.inside("echo a >a")
    assert not run.apply().changes
    with pytest.raises(CrenelError, match="needs a git repository"):
        run.plan("work")
