"""Random git commands leave the host's repository the same, whichever side runs them."""

import os
import random
import shutil

import pytest

from support.private_git import shell, state_of
from support.repositories import git

COMMANDS = [
    "echo {n} >>{file}; git add -A; git commit -qm {n}",
    "echo {n} >{file}; git add -A; git commit -qm {n}",
    "echo {n} >{file}; git commit -qam {n}",
    "echo {n} >{file}",
    "echo {n} >{file}; git add {file}",
    "echo {n} >new{n}; git add -N new{n}",
    "git commit -q --amend -m {n}",
    "git rm -q --cached {file}",
    "git mv {file} moved{n}",
    "git update-index --chmod=+x {file}",
    "git checkout -qb {branch}",
    "git checkout -q {branch}",
    "git checkout -q --detach @~",
    "git checkout -q -- .",
    "git branch -f {branch} @~",
    "git branch -m {branch}",
    "git branch -D {branch}",
    "git branch -u origin/main",
    "git tag -f tag{digit}",
    "git tag -fam {n} tag{digit}",
    "git tag -d tag{digit}",
    "git reset -q --{mode} @~",
    "git reset -q --hard {branch}",
    "git stash push -qum {n}",
    "git stash pop -q",
    "git stash drop -q {digit}",
    "git merge {branch}",
    "git merge --squash {branch}",
    "git rebase {branch}",
    "git rebase --apply {branch}",
    "git cherry-pick ..{branch}",
    "git revert @~",
    "git add -A; for c in merge rebase cherry-pick revert; do git $c --continue && break; done",
    "for c in merge rebase cherry-pick revert; do git $c --abort && break; done",
    "git notes add -fm {n}",
    "git pack-refs --all",
    "git gc -q",
]
START = """mkdir d; commit 0 a; commit 0 d/b; git checkout -qb x; commit 1 a; commit 1 d/b
    git checkout -qb y main; commit 2 a; git checkout -q main; commit 3 d/b"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("CRENEL_TEST_SEEDS", "4"))))
def test_inside_and_outside_agree(start, repository, tmp_path, monkeypatch, seed):
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, "4000000000 +0000")  # No reflog entry is old enough to expire.
    monkeypatch.setenv("GIT_EDITOR", "true")
    git("config", "maintenance.auto", "false", cwd=repository)
    shell(START, repository)
    model = shutil.copytree(repository, tmp_path / "model")
    for folder in (repository, model):
        git("status", cwd=folder)
    session, chance, script = start(repository), random.Random(seed), []
    for turn in range(14):
        run = session.inside if seed % 2 or chance.random() < 0.6 else session.outside
        batch = [
            chance.choice(COMMANDS).format(
                n=f"{turn}.{number}",
                file=chance.choice(["a", "d/b", "c"]),
                branch=chance.choice(["main", "x", "y", "x/z"]),
                digit=chance.randrange(2),
                mode=chance.choice(["soft", "mixed", "hard"]),
            )
            for number in range(chance.randint(1, 4))
        ]
        script.append((run.__name__, batch))
        text = "set +e\n" + "\n".join(batch)
        assert run(text, check=False) == shell(text, model, check=False), script
        assert state_of(repository) == state_of(model), script
    session.finish()
    assert (state_of(repository), session.events) == (state_of(model), []), script
    assert git("fsck", "--no-dangling", cwd=repository) == ""
