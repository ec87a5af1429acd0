"""The dashboard applies an isolated run's work, and takes that back."""

from support.dashboards import dashboard
from support.isolated_steps import IsolatedSteps
from support.steps import Steps


async def test_work_is_applied_past_a_conflict_and_undone(workspace):
    (workspace / "notes").write_text("old\n")
    Steps(workspace, age=60)
    run = IsolatedSteps(workspace)
    run.run("echo theirs >notes; echo x >.envrc")
    (workspace / "notes").write_text("mine\n")
    async with dashboard(run.id, size=(140, 36)) as viewer:
        await viewer.press("Y")
        await viewer.see("CONFLICT", "notes was changed in the same lines", "s apply the rest")
        await viewer.press("y", "s")
        await viewer.see("Look first", "first: .envrc", "create  .envrc", without=["CONFLICT"])
        assert not (workspace / ".envrc").exists()
        await viewer.press("y")
        await viewer.see(": 1 created · U undoes")
        assert (workspace / ".envrc").exists() and (workspace / "notes").read_text() == "mine\n"
        await viewer.press("U")
        await viewer.see("Undo the apply to", "remove  .envrc")
        await viewer.press("y")
        await viewer.see("Undone: 1 removed")
        assert not (workspace / ".envrc").exists() and (run.workspace / ".envrc").exists()
        await viewer.press("]", "Y")
        await viewer.see("wrote straight to its folder")
