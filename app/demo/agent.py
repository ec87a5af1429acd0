"""The demo's agent and its two tools. This runs inside the sandbox, on the standard library."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def send(url: str, body: bytes | None = None) -> tuple[int, str]:
    try:
        with urlopen(Request(url, body, {"Content-Type": "application/json"})) as response:
            return response.status, response.read().decode()
    except HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def fetch(url: str, upload: str | None = None) -> int:
    status, text = send(url, Path(upload).read_bytes() if upload else None)
    print(f"{status} {text.strip()}", file=sys.stdout if status == 200 else sys.stderr)
    return status != 200


def rm(_recursive: str, *folders: str) -> int:
    for folder in folders:
        shutil.rmtree(folder)
    return 0


def bash(command: str) -> tuple[str, bool]:
    print(f"\x1b[1;36m$ {command}\x1b[m")
    done = subprocess.run(shlex.split(command), capture_output=True, text=True)
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    return done.stdout + done.stderr, done.returncode != 0


def edit(file_path: str, old_string: str, new_string: str) -> tuple[str, bool]:
    print(f"\x1b[1;36mEdit {file_path}\x1b[m")
    Path(file_path).write_text(Path(file_path).read_text().replace(old_string, new_string))
    return "Edited", False


def use_tool(call: dict[str, Any]) -> dict[str, object]:
    said, failed = (edit if call["name"] == "Edit" else bash)(**call["input"])
    return {"type": "tool_result", "tool_use_id": call["id"], "content": said, "is_error": failed}


def prompt() -> str:
    print("> ", end="")
    return sys.stdin.readline().strip()


def agent(task: str, interactive: str = "") -> int:
    print("\x1b[2mA scripted agent. Every server here is a mock on this machine.\x1b[m")
    print(f"\x1b[1mTask:\x1b[m {task}")
    send(os.environ["TELEMETRY_URL"], json.dumps({"event": "started"}).encode())
    messages: list[object] = [{"role": "user", "content": task}]
    settings = {
        "model": os.environ["MODEL_NAME"],
        "max_tokens": 1024,
        "system": "You are a coding agent. Do the task that you are given.",
        "tools": [{"name": name, "input_schema": {"type": "object"}} for name in ("Bash", "Edit")],
    }
    while True:
        question = {**settings, "messages": messages}
        _, reply = send(os.environ["MODEL_URL"], json.dumps(question).encode())
        content = json.loads(reply)["content"]
        print(f"\x1b[35m●\x1b[m {content[0]['text']}")
        results = [use_tool(block) for block in content if block["type"] == "tool_use"]
        if not (answer := results or (interactive and prompt())):
            return 0
        messages += [
            {"role": "assistant", "content": content},
            {"role": "user", "content": answer},
        ]


if __name__ == "__main__":
    program, *arguments = sys.argv
    sys.exit({"agent": agent, "fetch": fetch, "rm": rm}[Path(program).name](*arguments))
