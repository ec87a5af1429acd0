"""Which folders make one project, and that a sandbox cannot change the answer to its gain."""

from crenel.engine.config.remembered_rules import RememberedRules
from crenel.engine.model.project import Project
from support.repositories import bare_repository, git

DENY, ALLOW = 'net deny "b.test"', 'net allow_http "a.test"'


def remembered(folder):
    return [rule.text for rule in RememberedRules(Project.at(folder)).rules()]


def test_worktrees_and_subfolders_share_a_project(tmp_path):
    bare_repository(tmp_path)
    git("worktree", "add", "-q", tmp_path / "other", cwd=tmp_path / "seed")
    (tmp_path / "other/sub").mkdir()
    assert len({Project.at(tmp_path / name).state for name in ("seed", "other", "other/sub")}) == 1


def test_a_pointer_to_another_repository_is_not_believed(tmp_path, workspace):
    bare_repository(tmp_path)
    git("worktree", "add", "-q", tmp_path / "other", cwd=tmp_path / "seed")
    (workspace / ".git").write_bytes((tmp_path / "other/.git").read_bytes())
    assert Project.at(workspace).git_dir is None


def test_git_init_keeps_the_project(workspace):
    before = Project.at(workspace).state
    git("init", "-q", workspace)
    assert Project.at(workspace).state == before


def test_a_new_repository_in_a_subfolder_sheds_no_denial(workspace):
    git("init", "-q", workspace)
    (sub := workspace / "sub").mkdir()
    for line in (DENY, ALLOW):
        RememberedRules(Project.at(sub)).add(line)
    git("init", "-q", sub)
    assert (remembered(workspace), remembered(sub)) == ([DENY, ALLOW], [DENY])


def test_a_submodule_pointer_counts_only_if_it_is_returned(tmp_path, workspace):
    bare, top = bare_repository(tmp_path), tmp_path / "seed"
    git("-c", "protocol.file.allow=always", "submodule", "-q", "add", bare, "sub", cwd=top)
    (workspace / ".git").write_text(f"gitdir: {top}/.git/modules/sub\n")
    assert Project.at(top / "sub").git_dir == top / ".git/modules/sub"
    assert Project.at(workspace).git_dir is None
