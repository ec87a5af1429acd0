"""The user's git settings in a sandbox."""

import subprocess

import pytest

from support.backends import need
from support.host_git import one_backend
from support.repositories import git

SECRET = "kept-on-the-host"


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


def shell(script, folder):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def test_ignore_lists_attributes_hooks_and_aliases_apply(sandboxed, repository, home):
    script = r"""mkdir -p .config/git hooks template/hooks
        echo .env >.config/git/ignore; echo '*.up filter=upper' >attributes
        printf '#!/bin/sh\necho "Checked: yes" >>"$1"\n' >script; chmod +x script
        ln -s ../script hooks/commit-msg; cp script template/hooks/pre-push
        git config --global core.attributesFile '~/attributes'
        git config --global core.hooksPath '~/hooks'
        git config --global init.templateDir '~/template'
        git config --global filter.upper.clean 'tr a-z A-Z'
        git config --global alias.save '!git add -A && git commit -qm saved'"""
    shell(script, home)
    result = sandboxed("echo x >.env; echo text >a.up; git save; git init -q n; ls n/.git/hooks")
    assert (result.returncode, result.stdout) == (0, "pre-push\n"), result.stderr
    assert "quarantined" not in result.stderr
    assert git("ls-files", cwd=repository) == "README\na.up\n"
    assert git("show", "HEAD:a.up", cwd=repository) == "TEXT\n"
    assert git("log", "-1", "--format=%an %B", cwd=repository).split()[3:] == [
        *("saved", "Checked:", "yes")
    ]


@one_backend
def test_conditional_includes_are_resolved_for_each_repository(sandboxed, repository, home):
    script = f"""git init -q {repository}/n
        git config -f work user.email work@a.test; git config -f nested user.email nested@a.test
        git config -f other user.email other@a.test; git config -f own alias.own 'config user.email'
        git config --global includeIf.gitdir:{repository}/.path ~/work
        git config --global includeIf.gitdir:{repository}/n/.path ~/nested
        git config --global includeIf.gitdir:/elsewhere/.path ~/other
        echo private >ignored; cd {repository}
        git config include.path '~/own'; git -C n config core.excludesFile ~/ignored"""
    shell(script, home)
    result = sandboxed("git own; cd n; git config user.email; git check-ignore private")
    assert result.stdout == "work@a.test\nnested@a.test\nprivate\n", result.stderr


@one_backend
def test_no_credential_gets_in(sandboxed, repository, home):
    script = f"""mkdir ~/template; git config --global init.templateDir ~/template
        for where in --global --local "-f $HOME/template/config"; do
            git config $where http.extraHeader 'X-Key: {SECRET}'
            git config $where credential.helper '!echo password={SECRET}'
            git config $where url.https://me:{SECRET}@a.test/.insteadOf git@a.test:
        done
        git remote add fork https://{SECRET}@a.test/fork"""
    shell(script, repository)
    result = sandboxed(
        "git remote get-url fork; grep -rs kept-on /crenel/run /crenel/git-files .git"
    )
    assert result.stdout == "https://a.test/fork\n", result.stderr
    assert SECRET in git("remote", "get-url", "fork", cwd=repository)


@one_backend
def test_what_a_sandbox_could_have_written_fetches_no_file_of_the_hosts(
    sandboxed, repository, home
):
    script = f"""git config -f ~/secret some.note {SECRET}; chmod +x ~/secret
        git config -f .env some.note {SECRET}
        git config -f shared include.path ~/secret; git config -f shared core.excludesFile ~/secret
        git config -f shared alias.team 'log -1 --format=%s'
        git config -f shared commit.gpgsign true
        ln -s ~/secret link; ln -s .env denied; mkdir -p .git/hooks
        for name in shared link denied; do git config --add include.path ../$name; done
        git config --global core.attributesFile $PWD/link; git config commit.template $PWD/denied
        ln -s ../../link .git/hooks/post-merge; ln -s ~/secret .git/hooks/not-a-hook"""
    shell(script, repository)
    inside = """git config --list; grep -Rs kept-on /crenel/run /crenel/git-files .git"""
    result = sandboxed(inside, "--rule=fs deny .env")
    assert "crenel: run" in result.stderr and SECRET not in result.stdout
    git("config", "--unset", "include.path", "denied", cwd=repository)
    result = sandboxed("git commit -q --allow-empty -m inside; git team")
    assert result.stdout == "inside\n", result.stderr


@one_backend
def test_a_worktree_gets_the_main_ones_hooks_but_not_what_they_link_to(
    sandboxed, repository, linked, home
):
    script = f"""echo {SECRET} >~/secret; mkdir hooks; echo script >hooks/pre-push
        ln -s ~/secret hooks/post-merge; git config core.hooksPath $PWD/hooks"""
    shell(script, repository)
    assert sandboxed("cat $(git config core.hooksPath)/*", cwd=linked).stdout == "script\n"


@one_backend
def test_a_denied_file_is_not_shown_as_a_copy(sandboxed, repository, home):
    shell(f"echo {SECRET} >ignore; git config --global core.excludesFile ~/ignore", home)
    script = "cat $(git config core.excludesFile)"
    assert sandboxed(script).stdout == f"{SECRET}\n"
    assert sandboxed(script, f"--rule=fs deny {home}/ignore").stdout == ""


@one_backend
def test_commits_and_tags_are_unsigned_and_the_banner_says_so(sandboxed, repository):
    shell("git config commit.gpgsign true; git config --global tag.gpgsign true", repository)
    result = sandboxed("git commit -q --allow-empty -m inside && git tag -m first v1")
    assert result.returncode == 0, result.stderr
    assert "unsigned" in result.stderr
    assert git("log", "-1", "--format=%s %G?", "v1", cwd=repository) == "inside N\n"
    assert git("config", "commit.gpgsign", cwd=repository) == "true\n"


def test_lfs_stores_and_checks_out_as_on_the_host(sandboxed, repository):
    need("git-lfs")
    script = """git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; echo old >old.bin
        git add -A; git commit -qm old"""
    shell(script, repository)
    result = sandboxed("""set -e; rm old.bin; git checkout -q old.bin; cat old.bin
        echo new >new.bin; git add new.bin; git commit -qm new
        git init -q n; cd n; git lfs install --local >/dev/null""")
    assert (result.returncode, result.stdout) == (0, "old\n"), result.stderr
    assert "quarantined" not in result.stderr
    assert git("show", "HEAD:new.bin", cwd=repository).startswith("version https://git-lfs")
    shell("rm new.bin; git checkout -q new.bin", repository)
    assert (repository / "new.bin").read_text() == "new\n"


@one_backend
def test_a_required_filter_that_cannot_run_fails_and_says_so(sandboxed, repository, home):
    script = """printf '#!/bin/sh\\ncat' >~/crypt; chmod +x ~/crypt
        echo 'private filter=crypt' >.gitattributes; echo text >private
        git config --global filter.crypt.clean ~/crypt
        git config --global filter.crypt.required true"""
    shell(script, repository)
    result = sandboxed("git add private")
    assert result.returncode == 128
    assert "clean filter 'crypt' failed" in result.stderr
    assert git("ls-files", cwd=repository) == "README\n"


@one_backend
def test_a_hooks_folder_is_copied_without_the_settings_beside_it(sandboxed, repository, home):
    script = f"""mkdir -p .config/git; cd .config/git; echo script >pre-push
        echo https://me:{SECRET}@a.test >credentials; git config -f work tool.password {SECRET}
        git config --global include.path $PWD/work; git config --global core.hooksPath $PWD"""
    shell(script, home)
    assert sandboxed("ls $(git config core.hooksPath)").stdout == "pre-push\n"
