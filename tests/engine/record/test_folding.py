import time

import pytest

from crenel.engine.record.events import FileDenied
from crenel.engine.record.folding import DEPTH_LIMIT, Folding, folding_of
from crenel.engine.record.queries import is_query
from support.agent_runs import AgentRun
from support.records import exchange


@pytest.fixture
def run():
    run = AgentRun()
    yield run
    run.recorder.close(0, "command")


def folded(run, *spans):
    run.recorder.flush()
    folding = folding_of(run.folder)
    return [folding.hides(span.id) for span in spans]


def test_polling_snapshots_and_telemetry_fold_once_a_model_is_called(run):
    shell = run.start("bash", "-c", "snapshot")
    chores = [run.run("git", "status"), run.run("git", "config", "--get", "a.b", code=1)]
    chores += [run.run("sed", "p", under=shell, code=1), run.end(shell)]
    chores += [run.request("stats.test", "muted")]
    assert not any(folded(run, *chores))
    run.call_model()
    assert all(folded(run, *chores)) and folded(run, run.agent, run.shell) == [False, False]
    summary = "4 commands (git, bash, sed), 1 muted request"
    assert (
        folding_of(run.folder).summary() == folding_of(run.folder).summary(run.agent.id) == summary
    )


def test_trace_counts_what_it_folds(run, crenel):
    run.call_model()
    run.run("git", "status")
    run.recorder.flush()
    tree, whole = crenel("trace").stdout, crenel("trace", "--all").stdout
    assert "housekeeping: 1 command (git); --all lists them" in tree and "git status" not in tree
    assert "git status" in whole and "housekeeping" not in whole


def test_what_a_tool_call_or_the_users_own_script_started_stays(run):
    tool = run.begin_tool()
    shell = run.start("sh", "-c", "git status", under=tool)
    spans = [run.run("git", "status", under=shell), run.request("stats.test", "muted", shell)]
    spans += [run.end(shell), run.run("git", "status", under=run.shell)]
    assert not any(folded(run, *spans))


@pytest.mark.parametrize("outcome", ["allowed", "approved", "denied", "held"])
def test_a_chore_whose_request_was_not_muted_stays_whole(run, outcome):
    run.call_model()
    git = run.start("git", "ls-remote")
    helper, other = run.start("git-remote-https", under=git), run.run("true", under=git)
    assert all(folded(run, git, helper, other))
    if outcome == "held":
        run.recorder.in_flight(exchange(parent=helper.id))
    else:
        run.request("a.test", outcome, helper)
    assert not any(folded(run, git, helper, other))


def test_a_chore_that_met_a_refusal_stays(run):
    run.call_model()
    cat = run.run("cat", ".env", code=1)
    process = {"pid": 4, "command": "cat .env", "span_id": cat.id}
    run.recorder.event(FileDenied(msg="", operation="read", path=".env", trace={}, process=process))
    assert folded(run, cat) == [False]


def test_a_failed_hook_stays_even_if_it_replaced_its_program(run):
    run.call_model()
    first = run.start("env", "./hook")
    second = run.start("./hook", under=first, pid=first.attributes["pid"])
    run.recorder.end_span(first, run.now)
    assert folded(run, first, second) == [True, True]
    run.end(second, 2)
    assert folded(run, first, second) == [False, False]


def test_a_command_that_may_have_changed_files_stays(run):
    earlier = run.run("prettier", "--check", ".")
    tool = run.begin_tool()
    run.run("sed", "-i", "s/a/b/", "app.js", under=tool)
    hook, poll = run.run("prettier", "--write", "."), run.run("git", "status")
    run.end(tool)
    assert folded(run, earlier, hook, poll) == [True, True, True]
    run.step(tool)
    assert folded(run, earlier, hook, poll) == [True, False, True]


def test_so_does_one_before_a_step_that_has_no_tool_call(run):
    run.call_model()
    earlier = run.run("make")
    run.now = time.time() - 1
    commit = run.run("git", "commit", "-am", "done")
    run.step()
    assert folded(run, earlier, commit) == [True, False]


def test_a_command_that_may_be_an_unlinked_tool_calls_stays(run):
    tool = run.begin_tool()
    rewritten, search = run.run("sh", "-c", "cd a && make"), run.run("rg", "word")
    run.end(tool)
    assert folded(run, rewritten, search, run.run("make")) == [False, True, True]


def test_a_follower_learns_what_changed_and_passes_over_damage(run):
    run.call_model()
    hook, folding = run.start("./hook"), Folding(run.folder)

    def changes():
        run.recorder.flush()
        while folding.advance():
            pass
        return folding.take_changed()

    assert changes() == {hook.id} and not changes()
    run.end(hook, 1)
    run.recorder.flush()
    with (run.folder / "traces.jsonl").open("ab") as file:
        file.write(b'{"name": "process/exec"}\n[]\nnot json\n')
    assert changes() == {hook.id} and not folding.summary()
    folding.close()


def test_endless_nesting_is_shown(run):
    run.call_model()
    first = last = run.start("again")
    for _ in range(3 * DEPTH_LIMIT):
        last = run.start("again", under=last)
    assert folded(run, first, last) == [False, False]


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["/usr/bin/git", "-c", "commit", "--no-optional-locks", "status"], True),
        (["git", "-C", "status", "commit"], False),
        (["git", "branch", "--show-current"], True),
        (["git", "branch", "-D", "main"], False),
        (["/bin/sh", "-c", "lspci -vvv  2>/dev/null"], True),
        (["sh", "-c", "command -v code"], True),
        (["sh", "-c", "command rm file"], False),
        (["sh", "-c", "cat a > b"], False),
        (["sh", "-c", "ls; rm file"], False),
        ([], False),
    ],
)
def test_queries(argv, expected):
    assert is_query(argv) is expected
