"""A script in a real sandbox spends its budget, with a person, a program or nobody to ask."""

import json

from support.dashboards import dashboard
from support.fixtures import eventually
from support.model_server import ModelServer, Reply, Usage

REPLY = Reply(model=None, usage=Usage(input=0, output=40_000, cache_read=0, cache_write=0))
# Each call costs $0.60.
SCRIPT = """for call in 1 2 3 4; do
    curl -sf -o /dev/null "$MODEL" -d '{"model": "claude-sonnet-4-5", "messages": []}' || exit 7
done"""


def flags(model):
    return [*model.flags, f"--env=MODEL={model.url}/v1/messages"]


async def test_a_person_extends_it_and_then_says_no(crenel, sandboxed):
    with ModelServer(None, lambda _: REPLY) as model:
        started = sandboxed(SCRIPT, "-d", "--unlisted=ask", "--budget=0.5", *flags(model))
        run_id = started.stdout.strip()
        try:
            async with dashboard(run_id, size=(120, 30)) as viewer:
                await viewer.read("$0.60 of $0.50 · ", "a extend to $1.10")
                await viewer.press("a")
                await viewer.see("$1.20 of $1.10 · ", "a extend to $1.70")
                assert "over the budget: $1.20 of $1.10" in crenel("pending").stdout
                assert crenel("deny", run_id, "--about=budget").returncode == 0
                await viewer.see("exit 7", "$1.20 · ", without=["of $1.10 · "])
            summary = crenel("wait", run_id).stderr
        finally:
            crenel("stop", run_id)
    assert "2 model calls cost $1.20; the budget was $1.10" in summary
    assert "1 model call refused by --budget, as the request is over the budget" in summary
    listed = crenel("audit", "--list", "--output=json").stdout.splitlines()
    signed = {json.loads(line)["summary"] for line in listed}
    assert {"budget set to $0.50", "budget extended to $1.10"} <= signed


def test_an_approver_extends_it_only_by_naming_it(crenel, configure, crenel_home, tmp_path):
    program = tmp_path / "approver"
    program.write_text("""#!/bin/sh
grep -q '"budget_usd":0.5' && echo '{"allow": true, "topic": "budget"}' || echo '{"allow": true}'
""")
    program.chmod(0o755)
    configure(f"approver: {program}\nbudget: 0.5")
    with ModelServer(None, lambda _: REPLY) as model:
        result = crenel("run", *flags(model), "--", "sh", "-c", SCRIPT)
    assert result.returncode == 7 and len(model.requests) == 2
    eventually(lambda: [*crenel_home.glob("costs/*.json")])


def test_a_repository_sets_no_price_and_no_budget_unseen(crenel, workspace):
    (workspace / "agent.yaml").write_text('prices: {"*": {input: 0, output: 0}}')
    assert "only your own config.yaml may set prices" in crenel("run", "--trust", "true").stderr
    (workspace / "agent.yaml").write_text("budget: none")
    assert crenel("run", "true").returncode == 125
    shown = crenel("trust")
    assert "NONE (unless your own is lower)" in shown.stdout + shown.stderr
    assert "a budget is above 0" in crenel("run", "--budget=0", "true").stderr
