"""Declares the keys that panes share. A pane's own keys are in its file.

Each key is declared once: the footer, the help and the palette are made from the declarations.
"""

from textual.binding import Binding
from textual.keys import format_key


def key(keys: str, action: str, meaning: str, footer: str = "") -> Binding:
    """Declares a key. `footer` is the short label of one that is worth showing all the time."""
    # With priority, keys act in the order typed: the `a` of a quick `/a` lands in the filter.
    return Binding(keys, action, footer, show=bool(footer), priority=True, tooltip=meaning)


ANSWERS = [
    key("a", "answer(True, 'once')", "Allow the selected request once"),
    key("r", "answer(True, 'run')", "Allow it for the rest of this run"),
    key("A", "answer(True, 'always')", "Allow it always, in this project"),
    key("d", "answer(False, 'once')", "Deny it"),
    key("D", "answer(False, 'always')", "Deny it always, in this project"),
    key("m", "answer(True, 'once', True)", "Mask its secrets once, and send the rest"),
    key("M", "answer(True, 'run', True)", "Mask them for the rest of this run"),
    key("F", "answer(True, 'always', True)", "Mask them always, in this project"),
    key("w", "widen", "Make a rule cover the host, wildcard or path"),
    key("p", "preview", "Show its headers and body"),
    key("enter", "preview_waiting", "The same, while the logs or conversation follow"),
    key("u", "undo", "Undo the last answer"),
    key("J", "select_question(1)", "Select the next request"),
    key("K", "select_question(-1)", "Select the previous request"),
]

EVERYWHERE = [
    key("full_stop", "next_need", "Go to the next run that needs you", "next for you"),
    key("O", "start(True)", "Start a run in a private copy of this folder"),
    key("tab", "cycle(1)", "Go to the next view"),
    key("shift+tab", "cycle(-1)", "Go to the previous view"),
    key("]", "select_run(1)", "Select the next run"),
    key("[", "select_run(-1)", "Select the previous run"),
    key("z", "zoom", "Zoom the pane, or restore it"),
    key("t", "app.toggle_dark", "Switch between light and dark"),
    key(":", "app.command_palette", "Find any command by name", "commands"),
    key("?", "help", "Show or hide this help", "help"),
    key("q,ctrl+c,ctrl+right_square_bracket", "screen.leave", "Leave; runs carry on", "quit"),
]

MOVING = [
    key("j,down", "move(1)", "Down"),
    key("k,up", "move(-1)", "Up"),
    key("pagedown,ctrl+d", "page(1)", "A page down"),
    key("pageup,ctrl+u", "page(-1)", "A page up"),
    key("g,home", "stick('head')", "To the first row"),
    key("G,end", "stick('tail')", "To the last row, and follow"),
]

LISTS = [
    key("enter", "open", "Open the row", "open"),
    key("/", "filter", "Filter the rows", "filter"),
    key("s", "search", "Search the rows", "search"),
    key("n", "find(1)", "Go to the next match"),
    key("N", "find(-1)", "Go to the previous match"),
    key("f", "follow", "Follow new rows, or pause"),
    key("c", "copy", "Copy the row", "copy"),
    key("escape", "back", "Clear the search, or else the filter"),
]

DETAILS = [
    key("l,right", "step(1)", "Details of the next row", "next"),
    key("h,left", "step(-1)", "Details of the previous row", "previous"),
    key("escape,enter", "close_details", "Close the details", "close"),
]

HELP = [key("escape", "screen.help", "Close the help", "close")]

HELD_REQUEST = [key("escape,enter", "screen.preview", "Close the request", "close")]

DIFF = [key("h,left", "leave", "Go back to the list", "list")]

CONFIRMING = [
    key("y", "confirm", "Do as shown", "do it"),
    key("c", "copy", "Copy the command that gets past a conflict", "copy"),
    key("b", "other_way('branch')", "Put the work on a branch, in place of applying it", "branch"),
    key("s", "other_way('skip')", "Apply all but the files that conflict", "skip those"),
    key("escape,n", "close", "Leave everything as it is", "cancel"),
]

# Textual would shorten these names, or spell them out.
_NAMES = {name: name for name in ("enter", "tab", "pagedown", "pageup")}
_NAMES["ctrl+right_square_bracket"] = "ctrl+]"


def names(binding: Binding) -> list[str]:
    """Returns the binding's keys as they are printed on a keyboard."""
    return [_NAMES.get(name) or format_key(name) for name in binding.key.split(",")]
