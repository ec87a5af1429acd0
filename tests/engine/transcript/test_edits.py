import pytest

from crenel.engine.transcript.edits import edits_in

PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n keep\n-old\n+new\n*** End Patch\n"
OLD, NEW = "keep\nold", "keep\nnew"


def shown(input):
    return [
        (edit.verb, edit.path, [line.sign.decode() + line.text for line in edit.lines])
        for edit in edits_in(input)
    ]


@pytest.mark.parametrize(
    "input",
    [
        {"file_path": "a.py", "old_string": OLD, "new_string": NEW},
        {"file_path": "a.py", "edits": [{"old_string": OLD, "new_string": NEW}, 7]},
        {"filePath": "a.py", "oldString": OLD, "newString": NEW},
        {"command": "str_replace", "path": "a.py", "old_str": OLD, "new_str": NEW},
        PATCH,
        {"input": PATCH},
        {"patchText": PATCH},
        {"command": ["apply_patch", PATCH]},
        {"cmd": f"apply_patch <<'EOF'\n{PATCH}EOF"},
        f"await tools.apply_patch({PATCH!r})",
    ],
)
def test_each_agents_edit_gives_the_same_diff(input):
    assert shown(input) == [("edit", "a.py", [" keep", "-old", "+new"])]


@pytest.mark.parametrize(
    "input",
    [
        {"file_path": "a.py", "content": "one\ntwo\n"},
        {"filePath": "a.py", "content": "one\ntwo"},
        {"command": "create", "path": "a.py", "file_text": "one\ntwo\n"},
        "*** Begin Patch\n*** Add File: a.py\n+one\n+two\n*** End Patch",
    ],
)
def test_a_written_file_is_all_added(input):
    assert shown(input) == [("write", "a.py", ["+one", "+two"])]


def test_a_patch_may_delete_and_move_several_files():
    body = (
        "*** Delete File: x\n*** Update File: y\n*** Move to: z\n@@ def f():\n-a\n*** End of File"
    )
    assert shown(f"*** Begin Patch\n{body}\n*** End Patch") == [
        ("delete", "x", []),
        ("edit", "y", ["moved to z", "@@ def f():", "-a"]),
    ]


@pytest.mark.parametrize(
    "input", ["", "ls", {}, {"file_path": "a.py"}, {"path": 1, "content": "x"}, {"command": "ls"}]
)
def test_other_tools_edit_nothing(input):
    assert edits_in(input) == []
