"""A program: `[--resume ID] TASK`. It takes Claude Code's place in the tests of the guides.

It speaks Anthropic's Messages with the key in its environment, and has three of that agent's tools.
"""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.request import Request, urlopen


def use(name, given):
    if name == "Bash":
        return subprocess.getoutput(given["command"])
    text = (file := Path(given["file_path"])).read_text()
    if name == "Edit":
        file.write_text(text := text.replace(given["old_string"], given["new_string"]))
    return text


def main(task):
    url, messages = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", []
    headers = {
        "X-Api-Key": os.environ["ANTHROPIC_API_KEY"],
        "X-Claude-Code-Session-Id": str(uuid.uuid4()),
        "Content-Type": "application/json",
    }
    tools = [{"name": name, "input_schema": {}} for name in ("Bash", "Edit", "Read")]
    content = task
    while content:
        messages.append({"role": "user", "content": content})
        body = json.dumps({"model": "claude-sonnet-4-5", "tools": tools, "messages": messages})
        reply = json.load(urlopen(Request(url, body.encode(), headers)))["content"]
        messages.append({"role": "assistant", "content": reply})
        content = [
            {
                "type": "tool_result",
                "tool_use_id": at["id"],
                "content": use(at["name"], at["input"]),
            }
            for at in reply
            if at["type"] == "tool_use"
        ]
    print(reply[0]["text"])


if __name__ == "__main__":
    main(sys.argv[-1])
