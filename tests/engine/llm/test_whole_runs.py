"""From the model's tool call to the approval, the tree and the audit log, in real sandboxes."""

import json
import shlex

from support.fixtures import eventually
from support.model_runs import final_spans, lineage, named, question_about
from support.model_server import ModelServer

# Starts the command while the model's stream is still open, as the real agents may.
AGENT = """
/bin/true; /bin/true; /bin/true
curl -sN "$MODEL" -d '{"model": "m", "messages": [], "stream": true}' | {
    while read -r line; do case $line in *message_delta*) break; esac; done
    sh -c "true && eval $QUOTED"
    cat >/dev/null
}
"""


def flags(model, site, command):
    variables = [f"--env=MODEL={model.url}/v1/messages", f"--env=QUOTED={shlex.quote(command)}"]
    return [*model.flags, *site.known, *variables]


def test_the_approval_and_the_tree_name_the_tool_call(
    crenel, sandboxed, origin_authority, site, recorded
):
    command = f"curl -sS {site.url('/report')}"
    with ModelServer(origin_authority, lambda _: [("Bash", {"command": command})]) as model:
        model.before_last.clear()
        run_id = sandboxed(
            AGENT, "-d", "--unlisted=ask", *flags(model, site, command)
        ).stdout.strip()
        try:
            question = eventually(lambda: question_about(crenel, run_id, site.destination))
            assert question["cause"] == [f"Bash: {command}", command]
            assert f"Bash: {command}\n" in crenel("pending").stdout
            crenel("approve", run_id, site.destination)
            model.before_last.set()
            assert crenel("wait", run_id).returncode == 0
        finally:
            crenel("stop", run_id)
    spans = final_spans(recorded("traces"))
    names = [span["name"] for span in lineage(spans, named(spans, "network/request")[-1])]
    assert names[:5] == [
        "network/request",
        "process/exec",
        "process/exec",
        "tool/call",
        "model/call",
    ]
    tree = crenel("trace").stdout
    assert "100 in (80 cached), 20 out, first token" in tree and "no result seen" in tree
    assert "process/exec [link inferred] sh -c" in tree
    # Only `curl` calls the model, so the script's other commands are no agent's housekeeping.
    assert tree.count("process/exec /bin/true") == 3 and tree == crenel("trace", "--all").stdout
    assert f"inferred tool call: Bash: {command}" in crenel("trace", "--decisions").stdout
    listed = crenel("audit", "--list", "--type=tool", "--output=json").stdout.splitlines()
    assert [json.loads(line)["summary"] for line in listed] == [f"Bash: {command}"]
    assert crenel("audit").returncode == 0


def test_another_command_is_not_linked(crenel, bubblewrap, origin_authority, site, recorded):
    with ModelServer(origin_authority, lambda _: [("Bash", {"command": "ls"})]) as model:
        options = flags(model, site, f"curl -sS {site.url()}")
        crenel("run", *bubblewrap, *options, "--", "sh", "-c", AGENT)
    assert len(named(final_spans(recorded("traces")), "tool/call")) == 1
    assert "inferred" not in crenel("trace", "--all").stdout + crenel("trace", "--decisions").stdout


def test_the_terminal_s_notice_ends_with_the_claim(crenel, bubblewrap, origin_authority, site):
    command = f"curl -sS {site.url()}"
    with ModelServer(origin_authority, lambda _: [("Bash", {"command": command})]) as model:
        options = [*flags(model, site, command), "--unlisted=ask", "--ask-timeout=3"]
        result = crenel("run", *bubblewrap, *options, "--", "sh", "-c", AGENT)
    assert f"Unverified cause: Bash: {command}\n" in result.stderr
