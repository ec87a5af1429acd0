"""An isolated run's work, as `--branch` leaves it on a new branch."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from crenel.engine.util.errors import CrenelError
from support.private_git import shell, subjects


def test_the_branch_has_all_the_work_but_no_ignored_file_secret_or_edit_of_the_users(
    isolate, repository
):
    shell(
        "seq 9 >n; echo '*.log' >.gitignore; git add .; git commit -qm n; "
        "sed -i s/1/mine/ n; echo mine >notes; echo local >.git/info/exclude",
        repository,
    )
    run = isolate(repository)
    run.inside(
        "commit one; sed -i s/9/agent/ n; git rm -q README; echo dist >.gitignore; mkdir dist; "
        "echo x | tee a.log dist/a local .env ':(odd) *' tool; chmod +x tool; ln -s ../n link"
    )
    key = f"key_{hashlib.sha1(b'key').hexdigest()}"
    (repository / ".env.local").write_text(f"API_KEY={key}\n")
    run.inside(f"echo 'KEY = \"{key}\"' >conf.py")
    users = "git status --porcelain; git ls-files --stage --debug; git rev-parse HEAD"
    before = shell(users, repository)
    with ThreadPoolExecutor() as threads:  # As the dashboard does.
        plan = threads.submit(run.apply, "work").result()
    assert shell(users, repository) == before
    assert plan.left_out == {"a.log", "dist/a", "local", ".env", "conf.py"}
    assert subjects(repository, "work") == ["Work of the run", "one", "n", "first"]
    tree = shell(
        "git fsck --strict; git ls-tree -r --format='%(objectmode) %(path)' work", repository
    )
    assert tree.splitlines() == [
        *("100644 .gitignore", "100644 :(odd) *", "120000 link", "100644 n", "100644 one"),
        "100755 tool",
    ]
    assert shell("git show work:n", repository).split()[::8] == ["1", "agent"]
    shell("git commit -qam mine; git merge -q --no-edit work", repository)
    assert (repository / "n").read_text().split()[::8] == ["mine", "agent"]
    for name, why in {
        "work": "exists",
        "work/x": "in its way",
        "a b": "no such name",
        "HEAD": "no such",
        "origin/main": "remote's",
    }.items():
        with pytest.raises(CrenelError, match=why):
            run.plan(name)


def test_attributes_are_obeyed_with_no_filter_run(isolate, repository, trap):
    rules = "*.bin filter=lfs\\n*.enc filter=crypt\\n*.bat text eol=crlf\\n"
    shell(f"printf '{rules}' >.gitattributes; git add .; git commit -qm rules", repository)
    run = isolate(repository)
    trap.plant('git config filter.crypt.clean "touch $SIGN"', repository)
    run.inside("printf large >a.bin; echo plain >a.enc; printf 'a\\r\\n' >a.bat")
    assert run.apply("work").left_out == {"a.enc"}
    oid = hashlib.sha256(b"large").hexdigest()
    assert f"oid sha256:{oid}\nsize 5\n" in shell("git show work:a.bin", repository)
    assert (repository / f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}").read_text() == "large"
    assert shell("git cat-file -s work:a.bat", repository) == "2\n"
    assert not trap.sign.exists()


def test_a_submodule_gets_the_branch_too(isolate, repository, submodule):
    run = isolate(repository)
    run.inside("echo changed >lib/sub/README")
    run.apply("work")
    inner = shell("git rev-parse work", submodule)
    assert shell("git rev-parse work:lib/sub; git status --porcelain", repository) == inner
    assert shell("git show work:README", submodule) == "changed\n"
