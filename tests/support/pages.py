"""Follows a page of the manual in a shell on a real terminal, as its reader would.

| In the page | What happens |
|---|---|
| A block with `title="NAME"` | Is written to that file in the project |
| `$ COMMAND`, in a `console` block | Is typed. If no output is shown, it must succeed |
| The lines after it | Must be its output. `...` stands for any text, or alone for any lines |
| A question, such as `Go on? [y/N] y` | Gets the answer that is shown |

Ids, made-up names of runs, times and the width of spaces are not compared.
"""

import re

from crenel.engine.record.run_names import _ADJECTIVES, _ANIMALS
from support.fixtures import eventually
from support.terminal import PROMPT, Shell

BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', re.M | re.S)
PASTED_SECRET = "made-up-key-0123456789abcdef"

_QUESTION = re.compile(r"(?:\[y/N\]|\? \[\w\]|\(not shown\):) ")
_CONTROL = re.compile(r"\x1b(?:\[[^@-~]*.|\].*?(?:\a|\x1b\\)|[^[\]])|\a")
_OVERWRITTEN = re.compile(r"\r+(?=\n)|(?m:^).*\r(?![\r\n])")
_VARYING = {
    r"(?<![0-9a-z])[0-9a-f]{7,}\b": "ID",
    rf"\b(?:{'|'.join(_ADJECTIVES)})-(?:{'|'.join(_ANIMALS)})\b": "NAME",
    r"\b\d{4}-\d\d-\d\d\b|\b\d\d(?::\d\d)+\b|\b(?:\d+m ?)?[\d.]+m?s\b": "TIME",
    r"[ \t]+": " ",
    r"(?m)^ | $": "",
    r"\n+": "\n",
}
# This only looks, and a reader would try it again if the run had not got that far.
_REPEATED = "crenel pending"


def follow(page, project, real_names):
    """`real_names` has what to type and expect in place of a name in the page, such as a host."""
    with Shell([], project) as shell:
        shell.resize(50, 200)
        for kind, file, text in BLOCK.findall(page.read_text()):
            for name, real in real_names.items():
                text = re.sub(name, real, text)
            if file:
                (project / file).write_text(text)
            for example in re.split(r"(?m)^\$ ", text)[1:] if kind == "console" else ():
                _check(shell, *re.split(r"(?<!\\)\n", example, maxsplit=1))


def _check(shell, command, shown):
    def difference():
        code, output = _type(shell, command.replace("\\\n", ""), shown)
        is_right = _pattern(shown).fullmatch(_steady(output)) if shown else code == 0
        return (
            "" if is_right else f"$ {command}\nshows:\n{shown}\nbut exits {code} after:\n{output}"
        )

    if command.startswith(_REPEATED):
        for _ in range(100):
            if not difference():
                return
    assert not (found := difference()), found


def _type(shell, command, shown):
    """Returns the command's exit code and output."""
    start = len(shell.output)

    def output():
        shell.text()
        after_echo = shell.output[start:].decode(errors="replace").partition("\n")[2]
        return _OVERWRITTEN.sub("", _CONTROL.sub("", after_echo))

    shell.type(f"{command}\r")
    answers = [
        parts[-1] for line in shown.splitlines() if (parts := _QUESTION.split(line + " "))[1:]
    ]
    for asked, answer in enumerate(answers):
        eventually(lambda n=asked: len(_QUESTION.findall(output())) > n or PROMPT in output())
        if PROMPT not in output():
            shell.type(f"{answer.strip() or PASTED_SECRET}\r")
    return shell.prompt(), output().rpartition(PROMPT)[0]


def _steady(text):
    for varying, steady in _VARYING.items():
        text = re.sub(varying, steady, text)
    return text.strip() + "\n"


def _pattern(shown):
    lines = _steady(shown).splitlines()
    parts = (
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in lines
    )
    return re.compile("".join(parts))
