"""Commits on their way from `crenel run --isolate` through `crenel apply` and `undo`."""

from support.backends import need
from support.checkpoints import one_backend, only_run
from support.private_git import COMMIT, shell, subjects


def test_a_linked_worktree_gets_the_commits_and_a_conflict_a_way_on(sandboxed, crenel, linked):
    shell("commit old", linked)
    script = f"set -e; {COMMIT}commit one README; git init -q new; cd new; commit root"
    result = sandboxed(script, "--isolate", cwd=linked)
    assert result.returncode == 0, result.stderr
    assert "not brought by apply" not in result.stderr
    run = only_run()
    shell("git reset -q --hard HEAD^; git reflog expire --expire=all --all; git prune", linked)
    shell("commit mine", linked)
    applied = crenel("apply", run, "-y")
    assert applied.returncode == 0, applied.stderr
    assert subjects(linked) == ["one", "mine", "first"]
    assert subjects(linked / "new") == ["root"]
    assert shell("git status --porcelain", linked) == "?? new/\n"
    assert crenel("undo", run, "-y").returncode == 0
    assert subjects(linked) == ["mine", "first"]
    shell("rm -rf new; commit other README", linked)
    assert crenel("apply", run, "-y").returncode == 1
    assert crenel("apply", run, "-y", "--branch", "work").returncode == 0
    shell("git merge -q --no-edit -X theirs work", linked)
    assert (linked / "README").read_text() == "one\n"


def test_lfs_files_are_there_for_the_run_and_come_back(isolate, repository):
    need("git-lfs")
    shell("git lfs install --local; git lfs track '*.bin'; git add .; commit old a.bin", repository)
    run = isolate(repository)
    shell("mv .git/lfs ../pruned", repository)
    assert run.inside("rm a.bin; git checkout -q a.bin; cat a.bin; commit new b.bin") == "old\n"
    run.apply()
    assert shell("rm b.bin; git checkout -q b.bin; cat b.bin; git status -s", repository) == "new\n"


@one_backend
def test_committed_dependencies_come_with_their_commit(sandboxed, crenel, repository):
    install = "mkdir -p node_modules/p; echo js >node_modules/p/i.js; ln -s p node_modules/q"
    script = f"set -e; {COMMIT}{install}; git add .; commit one; echo >node_modules/loose"
    assert sandboxed(script, "--isolate", cwd=repository).returncode == 0
    assert crenel("apply", only_run(), "-y").returncode == 0
    assert shell("git status -s; cat node_modules/q/i.js", repository) == "js\n"
    assert crenel("undo", only_run(), "-y").returncode == 0
    assert not (repository / "node_modules").exists()
