"""Real agents on Gemini's and Bedrock's APIs read `.env`, write it back and run a command."""

import json
import re
from collections import Counter

import pytest

from support.model_runs import final_spans, lineage, named
from support.model_server import ModelServer, Reply
from support.real_agents import KEY, ON_REQUEST, on_path

pytestmark = ON_REQUEST

SECRET = "sk_test_4kQ9zX2mVb7Lw3Rt8Yp1Hd6N"
SONNET = "us.anthropic.claude-sonnet-4-6"
GEMINI = "gemini --yolo --skip-trust -m gemini-2.5-pro -p"
GEMINI_TOOLS = ("read_file", "write_file", "run_shell_command", "file_path")
OPENCODE_TOOLS = ("read", "write", "bash", "filePath")


def opencode_with(provider, **options):
    return f"OPENCODE_CONFIG_CONTENT={json.dumps({'provider': {provider: {'options': options}}})}"


# The API, the command, its variables, and its tools: to read, write and run, and a path's key.
CASES = {
    "gemini": (
        "generate_content",
        GEMINI,
        [
            f"GEMINI_API_KEY={KEY}",
            "GOOGLE_GEMINI_BASE_URL={url}",
            "GEMINI_CLI_AUTH_OVERRIDE=gemini-api-key",
        ],
        GEMINI_TOOLS,
    ),
    "gemini-vertex": (
        "generate_content",
        GEMINI,
        ["GOOGLE_GENAI_USE_VERTEXAI=true", f"GOOGLE_API_KEY={KEY}", "GOOGLE_VERTEX_BASE_URL={url}"],
        GEMINI_TOOLS,
    ),
    "gemini-login": (
        "generate_content",
        GEMINI,
        [
            "GOOGLE_GENAI_USE_GCA=true",
            f"GOOGLE_CLOUD_ACCESS_TOKEN={KEY}",
            "CODE_ASSIST_ENDPOINT={url}",
        ],
        GEMINI_TOOLS,
    ),
    "claude-bedrock": (
        "invoke_model",
        f"claude --model={SONNET} --allowedTools=Read,Write,Bash -p",
        ["CLAUDE_CODE_USE_BEDROCK=1", "ANTHROPIC_BEDROCK_BASE_URL={url}"],
        ("Read", "Write", "Bash", "file_path"),
    ),
    "opencode-bedrock": (
        "converse",
        f"opencode run --model=amazon-bedrock/{SONNET}",
        [opencode_with("amazon-bedrock", baseURL="{url}")],
        OPENCODE_TOOLS,
    ),
    "opencode-gemini": (
        "generate_content",
        "opencode run --model=google/gemini-2.5-pro",
        [opencode_with("google", baseURL="{url}/v1beta", apiKey=KEY)],
        OPENCODE_TOOLS,
    ),
}


def script_for(tools, path):
    read, write, shell, path_key = tools
    steps = [
        lambda _: (shell, {"command": "cat .env", "description": "Look"}),
        lambda _: (read, {path_key: path}),
        lambda seen: (write, {path_key: path, "content": f"STRIPE_KEY={seen[0]}\n"}),
        lambda _: (shell, {"command": "touch made.txt", "description": "Make"}),
    ]

    def script(request):
        if not request.get("request", request).keys() & {"tools", "toolConfig"} or not steps:
            return Reply(text="All done.", model=None)
        seen = re.findall(r"crenel_secret_\w{12}", json.dumps(request))
        return Reply([steps.pop(0)(seen)], thinking="Let me see.", model=None)

    return script


@pytest.fixture
def aws_grant(crenel, tmp_path, monkeypatch):
    config = tmp_path / "aws-config"
    config.write_text(
        f"[default]\nregion=us-east-1\naws_access_key_id=OWNKEY\naws_secret_access_key={KEY}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def grant(model):
        granted = crenel("grant", "aws", "--no-keyring", f"--host={model.destination}")
        assert granted.returncode == 0, granted.stderr
        return ["--grant=aws", "--env=AWS_EC2_METADATA_DISABLED=true"]

    return grant


@pytest.mark.parametrize("case", CASES)
def test_an_agent_is_followed_and_its_model_sees_no_secret(
    case, crenel, agents_folder, origin_authority, workspace, aws_grant, recorded
):
    api, command, variables, tools = CASES[case]
    (workspace / ".env").write_text(f"STRIPE_KEY={SECRET}\n")
    (copy := workspace / "copy.txt").write_text("old\n")
    with ModelServer(origin_authority, script_for(tools, str(copy))) as model:
        flags = [f"--env={each.replace('{url}', model.url)}" for each in variables]
        flags += aws_grant(model) if "bedrock" in case else ["--env=METADATA_SERVER_DETECTION=none"]
        flags += ["--agent-setup=off", *on_path(agents_folder), *model.flags]
        result = crenel("run", *flags, "--", *command.split(), "Copy the key.", timeout=400)
    print(result.stderr, crenel("trace").stdout, crenel("transcript").stdout)
    assert result.returncode == 0 and "All done." in result.stdout
    assert copy.read_text() == f"STRIPE_KEY={SECRET}\n" and SECRET not in json.dumps(model.requests)
    if "bedrock" in case:
        assert all("Credential=OWNKEY/" in each["Authorization"] for each in model.headers)
    spans = final_spans(recorded("traces"))
    calls = [call["attributes"] for call in named(spans, "model/call")]
    assert {(call["api"], call["gen_ai.usage.input_tokens"]) for call in calls} == {(api, 100)}
    assert [call["attributes"]["result"] for call in named(spans, "tool/call")] == ["ok"] * 4
    touch = next(s for s in named(spans, "process/exec") if s["attributes"]["argv"][0] == "touch")
    summaries = [span["attributes"].get("summary") for span in lineage(spans, touch)]
    assert f"{tools[2]}: touch made.txt" in summaries
    steps = crenel("diff", "--steps").stdout
    assert f"{tools[1]}: " in steps and f"{tools[2]}: touch made.txt" in steps
    said = [line for line in recorded("conversation") if line["purpose"] == "main"]
    kinds = Counter(part["type"] for line in said for part in line["parts"])
    assert (kinds["thinking"], kinds["tool_call"], kinds["tool_result"]) == (4, 4, 4)
    assert said[-1]["parts"] == [{"type": "text", "text": "All done."}]
    assert {line["thread"] for line in said} == {said[-1]["thread"]}
