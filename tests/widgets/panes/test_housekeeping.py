from crenel.widgets.panes.spans import SpansPane
from support.agent_runs import AgentRun
from support.dashboards import dashboard

SIZE = (140, 36)


def busy_run():
    run = AgentRun()
    run.run("git", "status")
    run.request("stats.test", "muted")
    run.run("pytest", "-q", under=run.begin_tool())
    return run


async def test_the_log_counts_housekeeping_and_one_key_shows_it():
    run = busy_run()
    hook = run.start("./hook")
    run.recorder.flush()
    async with dashboard(size=SIZE) as viewer:
        count = "housekeeping: 2 commands (git, hook), 1 muted request"
        await viewer.see(count, "model.test", without=["stats.test"])
        await viewer.press("H")
        await viewer.see("$ git status", "stats.test", without=[count])
        await viewer.press("H", "v", "v")
        await viewer.see(count, "$ pytest -q", without=["$ git status", "$ ./hook"])
        run.end(hook, 2)
        run.recorder.close(0, "command")
        await viewer.see("$ ./hook", "1 command (git)", without=["$ git status"])
        await viewer.enter("/", "stats")
        await viewer.see("stats.test")


async def test_the_tree_keeps_housekeeping_under_one_row_until_it_fails():
    run = AgentRun()
    hook = run.start("./hook")
    run.start("jq", ".", under=hook)
    run.recorder.flush()
    async with dashboard(size=SIZE) as viewer:
        await viewer.views.open(viewer.views.pane(SpansPane))
        await viewer.see("$ ./hook", "$ jq")
        run.call_model()
        run.recorder.flush()
        await viewer.see("▸ housekeeping: 2 commands (hook, jq)", without=["$ ./hook", "$ jq"])
        await viewer.press("g", "j", "j", "enter")
        await viewer.see("▾ housekeeping", "$ ./hook", "$ jq")
        await viewer.press("space")
        await viewer.see(without=["$ ./hook"])
        await viewer.views.pane(SpansPane).go_to_span(hook.id)
        await viewer.on_cursor("$ ./hook")
        run.end(hook, 2)
        run.recorder.close(0, "command")
        await viewer.see("fail $ ./hook", "$ jq", without=["housekeeping"])
