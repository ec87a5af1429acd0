"""Every key, declared once. The footer, the help and the palette are made from these lists."""

from textual.binding import Binding


def _key(keys: str, action: str, meaning: str, footer: str = "") -> Binding:
    """Declares a key. `footer` is the short label of one that is worth showing all the time."""
    # With priority, keys act in the order typed: the `a` of a quick `/a` lands in the filter.
    return Binding(keys, action, footer, show=bool(footer), priority=True, tooltip=meaning)


ANSWERS = [
    _key("a", "answer(True, 'once')", "Allow the selected request once"),
    _key("r", "answer(True, 'run')", "Allow it for the rest of this run"),
    _key("A", "answer(True, 'always')", "Allow it always, in this project"),
    _key("d", "answer(False, 'once')", "Deny it"),
    _key("D", "answer(False, 'always')", "Deny it always, in this project"),
    _key("w", "widen", "Make r, A and D cover the host, wildcard or path"),
    _key("u", "undo", "Undo the last answer"),
    _key("J", "select_question(1)", "Select the next request"),
    _key("K", "select_question(-1)", "Select the previous request"),
]

EVERYWHERE = [
    _key("1", "show('runs')", "Show the runs"),
    _key("2", "show('logs')", "Show the logs"),
    _key("3", "show('spans')", "Show the spans"),
    _key("4", "show('network')", "Show the network requests"),
    _key("5", "show('audit')", "Show the audit log"),
    _key("6", "show('changes')", "Show the changes to the workspace"),
    _key("tab", "cycle(1)", "Go to the next view"),
    _key("shift+tab", "cycle(-1)", "Go to the previous view"),
    _key("right_square_bracket", "select_run(1)", "Select the next run"),
    _key("left_square_bracket", "select_run(-1)", "Select the previous run"),
    _key("z", "zoom", "Zoom the pane, or restore it"),
    _key("t", "app.toggle_dark", "Switch between light and dark"),
    _key("colon", "app.command_palette", "Find any command by name", "commands"),
    _key("question_mark", "help", "Show or hide this help", "help"),
    _key("q,ctrl+c,ctrl+right_square_bracket", "screen.leave", "Leave; runs carry on", "quit"),
]

MOVING = [
    _key("j,down", "move(1)", "Down"),
    _key("k,up", "move(-1)", "Up"),
    _key("pagedown,ctrl+d", "page(1)", "A page down"),
    _key("pageup,ctrl+u", "page(-1)", "A page up"),
    _key("g,home", "stick('head')", "To the first row"),
    _key("G,end", "stick('tail')", "To the last row, and follow"),
]

LISTS = [
    _key("enter", "open", "Open the row", "open"),
    _key("slash", "filter", "Filter the rows", "filter"),
    _key("s", "search", "Search the rows", "search"),
    _key("n", "find(1)", "Go to the next match"),
    _key("N", "find(-1)", "Go to the previous match"),
    _key("f", "follow", "Follow new rows, or pause"),
    _key("c", "copy", "Copy the row", "copy"),
    _key("escape", "back", "Clear the search, or else the filter"),
]

DETAILS = [
    _key("l,right", "step(1)", "Details of the next row", "next"),
    _key("h,left", "step(-1)", "Details of the previous row", "previous"),
    _key("escape,enter", "close_details", "Close the details", "close"),
]

HELP = [_key("escape", "screen.help", "Close the help", "close")]

RUNS = [
    _key("o", "screen.start", "Start a run in this folder", "new"),
    _key("i", "screen.attach", "Attach this terminal to the run", "attach"),
    _key("x", "screen.stop", "Stop the run", "stop"),
    _key("e", "screen.export", "Export the run: a signed bundle, or HAR", "export"),
    _key("X", "screen.destroy", "Remove the run and its record", "destroy"),
    _key("v", "inspect", "Show the run's details", "details"),
]

LOGS = [
    _key("v", "next_view", "Switch between timeline, console and activity", "view"),
    _key("W", "wrap", "Wrap long lines, or cut them", "wrap"),
    _key("l,right", "shift(1)", "Scroll right"),
    _key("h,left", "shift(-1)", "Scroll left"),
]

SPANS = [
    _key("space", "fold", "Fold or unfold the span", "fold"),
    _key("h,left", "fold(True)", "Fold the span, or go to its parent"),
    _key("l,right", "fold(False)", "Unfold the span"),
    _key("v", "inspect", "Show the span's attributes", "attributes"),
]

NETWORK = [_key("v", "next_view", "Switch between requests and totals per host", "hosts")]

AUDIT = [
    _key("b", "first_bad", "Jump to the first bad entry"),
    _key("v", "verify", "Verify again", "verify"),
]

# Not U and R: without its Shift, R would allow a request for the rest of the run.
CHANGES = [
    _key("x", "undo_row", "Undo the file, the step or the whole run", "undo"),
    _key("b", "undo_later", "Undo every step after this one"),
    _key("X", "redo", "Redo what was last undone", "redo"),
    _key("v", "next_view", "Switch between steps and the whole run's files", "view"),
    _key("right_curly_bracket", "hunk(1)", "Go to the diff's next hunk", "hunk"),
    _key("left_curly_bracket", "hunk(-1)", "Go to the diff's previous hunk"),
    _key("greater_than_sign", "page_diff(1)", "A page down in the diff"),
    _key("less_than_sign", "page_diff(-1)", "A page up in the diff"),
    _key("space", "fold", "Fold or unfold the step"),
    _key("h,left", "fold(True)", "Fold the step"),
    _key("l,right", "fold(False)", "Unfold the step, or go into the diff"),
]

DIFF = [_key("h,left", "leave", "Go back to the list", "list")]

CONFIRMING = [
    _key("y", "confirm", "Do as shown", "do it"),
    _key("c", "copy", "Copy the command that gets past a conflict", "copy"),
    _key("escape,n", "cancel", "Leave everything as it is", "cancel"),
]

GROUPS = {
    "Approvals, from every view": ANSWERS,
    "Everywhere": EVERYWHERE,
    "Moving": MOVING,
    "Lists": LISTS,
    "Details": DETAILS,
    "Runs": RUNS,
    "Logs": LOGS,
    "Spans": SPANS,
    "Network": NETWORK,
    "Audit": AUDIT,
    "Changes": CHANGES,
    "In the diff": DIFF,
    "Before an undo or redo": CONFIRMING,
}

_NAMES = {
    "colon": ":",
    "question_mark": "?",
    "slash": "/",
    "left_square_bracket": "[",
    "right_square_bracket": "]",
    "ctrl+right_square_bracket": "ctrl+]",
    "left_curly_bracket": "{",
    "right_curly_bracket": "}",
    "less_than_sign": "<",
    "greater_than_sign": ">",
    "escape": "esc",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
}


def names(binding: Binding) -> list[str]:
    """Returns the binding's keys as they are printed on a keyboard."""
    return [_NAMES.get(key, key) for key in binding.key.split(",")]
