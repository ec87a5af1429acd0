"""Arranges a run's messages, spans and events as a tree: what was said, and what that caused.

The three files grow apart from each other, so an item may be heard of from any of them first.
"""

from bisect import bisect_right
from collections import defaultdict
from typing import Any, cast

from ..model.cost import call_cost
from ..model.zones import MAIN, zone_of
from ..record import events
from ..record.folding import Folding
from ..record.schema import ConversationMessage, Event, Part, Span
from ..transcript.transcript import ToolUse, Transcript, TranscriptEntry
from ..transcript.wording import attachment_label
from .items import LAST, NOTHING, Item, ItemKind, Tally, time_of

# A subagent that would lie deeper than this is shown beside its caller.
DEPTH_LIMIT = 24

_SPAN_KINDS: dict[str, ItemKind] = {
    "model/call": "model",
    "tool/call": "tool",
    "process/exec": "command",
    "network/request": "request",
    "mcp/call": "request",
}
_FILE_EVENTS = (events.FileCreated.NAME, events.FileChanged.NAME, events.FileDeleted.NAME)
_REFUSALS = (events.FileDenied.NAME, events.CommandDenied.NAME)
# What no call of this run produced, as in a resumed session.
EARLIER = {"assistant": "Context, as a reply", "tool": "Context, as a result"}
_BUDGET_TOPICS = ("budget", "unpriced")
_BLOCKED: Tally = {"blocked": 1}


class Outline:
    def __init__(self) -> None:
        self.root = Item("turn")
        self.changed: list[Item] = []
        """Each item, once for every time that it came or changed."""
        self.by_span: dict[str, Item] = {}
        self.prompts: list[Item] = []
        """The one that begins each turn."""
        self.calls: dict[Item, Item] = {}
        """The model call of each reply, by the first of its texts and tool calls."""
        self.files: dict[int, list[tuple[str, str]]] = defaultdict(list)
        """What each step changed: `created`, `changed` or `deleted`, and the path."""
        self.paths: dict[str, None] = {}
        """The files that the run changed, apart from those in `deleted`."""
        self.deleted: dict[str, None] = {}
        self._transcript = Transcript()
        self._unanswered: dict[ToolUse, Item] = {}
        self._threads: dict[object, Item] = {}
        """What holds each thread but the main ones: its tool call, or an item of its own."""
        self._holders: dict[Item, Item] = {}
        """What holds the thread of each model call that has not ended."""
        self._summaries: dict[Item, Item] = {}
        """That of each turn, and of each subagent's holder."""
        self._groups: dict[tuple[Item, str], Item] = {}
        self._failures: dict[object, Item] = {}
        """Each thread's last model call, if it failed."""
        self._agents: set[Item | None] = set()
        """The commands that have called a model."""
        self._pids: dict[Item, object] = {}
        """The process of each tool call. A shell that replaces its program has a new span."""
        self._exited: set[Item | None] = set()
        """The commands that ended with an error."""
        self._chores: set[str] = set()
        """In a run with no tool calls, the commands that are new or in sight."""
        self._latest = ""
        self._last_step: list[Item] = []
        self._begin_turn("")

    def has_subagent(self, tool: Item) -> bool:
        return tool in self._summaries

    def turn_of(self, item: Item) -> int:
        """Returns the index of the item's turn, which is also that of its prompt."""
        turns = (each for each in item.ancestors() if each.parent is self.root)
        return next(map(self.root.children.index, turns), 0)

    def add_message(self, message: ConversationMessage, offset: int) -> None:
        """Adds the message's parts, and empties them: `Transcript` keeps calls and results."""
        places = {id(part): index for index, part in enumerate(message["parts"])}
        # A damaged line has no time, and stays where it was found.
        self._latest = message["timestamp"] or self._latest
        for tool in self._transcript.add(message):
            if tool.result and (item := self._unanswered.pop(tool, None)):
                item.set_own({"tools": 1, "failed": tool.failed, "errors": tool.failed})
                result = Item("result", LAST + LAST, message=offset, part=places[id(tool.result)])
                result.lines = _count_lines(tool.result)
                self._put(result, item)
                self._note_exit(item)
        entries, self._transcript.entries = self._transcript.entries, []
        items = [self._add_entry(entry, offset, places[id(entry.part)]) for entry in entries]
        first = next((item for item in items if item and item.kind in ("reply", "tool")), None)
        if first and "call" in message:
            self.calls[first] = self._item_of("model", message["call"])
        for part in cast("list[dict[str, Any]]", message["parts"]):
            part["text"] = part["input"] = ""

    def add_span(self, span: Span, offset: int) -> None:
        if not (kind := _SPAN_KINDS.get(span["name"])):
            return
        item, about = self._item_of(kind, span["span_id"]), span["attributes"]
        above = self.by_span.get(span["parent_span_id"] or "")
        if item.parent and item.parent.kind == "request":  # Its MCP call has the decision.
            item.span = offset
            self.changed.append(item)
            return
        if "request_span_id" in about:
            (carrier := self._item_of("request", about["request_span_id"])).set_own(NOTHING)
            self._put(carrier, item)
        if about.get("decision") == "approved":
            item.set_own({"approved": 1})
        is_new, item.span, item.at = item.span is None, offset, item.at or str(span["start"])
        if kind == "model":
            self._add_model_call(item, span, above)
        elif kind == "tool":  # Its message comes only when the whole reply has.
            holder = item.parent or (above and self._holders.get(above))
            self._put(item, holder or self._turn_at(item.at))
        elif about.get("decision") == "denied":
            item.set_own(_BLOCKED)
            self._put(item, self._cause(above, item.at))
        elif is_new:
            item.related, cause = above, self._cause(above, item.at)
            pid = about.get("pid")
            if kind == "command" and (above is cause or self._pids.get(cause) == pid):
                cause.related, self._pids[cause] = item, pid
                self._note_exit(cause)
            elif kind == "command" and not self.root.count("tools"):
                self._chores.add(span["span_id"])
            self._put(item, self._group(cause, item))
        else:
            self.changed.append(item)
        if about.get("exit_code"):
            self._exited.add(item)
            self._note_exit(self._cause(item, item.at))

    def add_event(self, event: Event, offset: int) -> None:
        name, data, at = event["event"], event["data"], str(event["ts"])
        if name in _FILE_EVENTS:
            self.files[data["step"]].append((name.removeprefix("fs."), str(data["path"])))
            is_gone, path = name == events.FileDeleted.NAME, str(data["path"])
            (self.paths if is_gone else self.deleted).pop(path, None)
            (self.deleted if is_gone else self.paths)[path] = None
            self.changed += self._last_step
        elif name in _REFUSALS:
            process = self.by_span.get(data.get("process", {}).get("span_id"))
            self._put(Item("refusal", at, event=offset, own=_BLOCKED), self._cause(process, at))
        elif name == events.CallDenied.NAME and data["topic"] in _BUDGET_TOPICS:
            # The turn ends here, and nothing else says why. The request is counted as blocked.
            turn = self._turn_at(at)
            if not any(each.kind == "stop" for each in turn.children[-2:-1]):
                self._put(Item("stop", at, event=offset), turn)
        elif name == events.StepTaken.NAME:
            tools = [*filter(None, (self.by_span.get(c["span_id"]) for c in data["tool_calls"]))]
            self._last_step = []
            for holder in tools or [self._turn_at(at)]:
                self._last_step.append(step := Item("step", at, event=offset))
                self._put(step, holder)

    def set_cost(self, call: Span) -> None:
        item = self.by_span[call["span_id"]]
        cost = cast(Tally, call_cost(call["attributes"])) if call["end"] else {"open": 1}
        item.set_own({name: n for name, n in cost.items() if n})
        self.changed.append(item)

    def sort_chores(self, folding: Folding) -> None:
        """Brings into sight what an agent with no tool calls ran, as aider runs tests, unless that
        is its housekeeping. The commands of other agents are under their tool calls."""
        chores, self._chores = self._chores | folding.take_changed(), set()
        for span_id in chores:
            item = self.by_span.get(span_id)
            if item and item.kind == "command" and item.related in self._agents:
                turn = self._turn_at(item.at)
                if self.root.count("tools") or folding.hides(span_id) or item in self._agents:
                    self._put(item, self._group(turn, item))
                else:
                    self._chores.add(span_id)
                    if item.parent is not turn:
                        self._put(item, turn)

    def _add_entry(self, entry: TranscriptEntry, offset: int, part: int) -> Item | None:
        message, kind = entry.message, _kind_of(entry)
        if not (lines := _count_lines(entry.part)) and kind != "tool":
            return None
        span_id = entry.tool.call.get("span_id") if entry.tool else None
        item = self._item_of(kind, span_id) if span_id else Item(kind)
        if item.parent:
            item.move_to(None)
        item.at, item.message, item.part, item.lines = self._latest, offset, part, lines
        if entry.tool:
            self._unanswered[entry.tool] = item
            item.set_own({"tools": 1})
            self._put(Item("input", message=offset, part=part), item)
        elif kind == "note":
            item.name = _name_of(entry)
        elif kind == "prompt" and _purpose_of(message) == "main":
            self._note_prompt(item)
        holder = self._holder(message, item.at)
        is_aside = entry.audience == "internal" and holder in self._summaries
        self._put(item, self._summaries[holder] if is_aside else holder)
        return item

    def _note_exit(self, tool: Item) -> None:
        """Counts a tool call as failed if its last command did. Few agents say so in the result."""
        failed = tool.own.get("errors") or tool.related in self._exited
        if failed != tool.own.get("failed", False) and tool.result:
            tool.set_own({**tool.own, "failed": failed})
            self.changed.append(tool)

    def _note_prompt(self, item: Item) -> None:
        """Begins a turn, unless the prompt goes on from the one before it."""
        turn = self.root.children[-1]
        if self.prompts and not any(each.kind == "prompt" for each in turn.children[-2:-1]):
            self._begin_turn(max(item.at, turn.at))
        if len(self.prompts) < len(self.root.children):
            self.prompts.append(item)

    def _add_model_call(self, item: Item, span: Span, request: Item | None) -> None:
        about = span["attributes"]
        thread = about.get("thread")
        if request:
            self._agents |= {request.related} - {None}
            request.move_to(None)  # The call stands for it.
        if (failed := self._failures.get(thread)) and failed.at < item.at:
            is_retry = self._turn_at(failed.at) is self._turn_at(item.at)
            self._failures.pop(thread).related = item if is_retry else None
        holder = self._holders[item] = self._threads.get(thread) or self._turn_at(item.at)
        if span["end"]:
            del self._holders[item]
        self.set_cost(span)
        if span["status"] == "error":
            self._failures[thread] = item
        self._put(item, holder if span["status"] == "error" else self._group(holder, item))

    def _begin_turn(self, at: str) -> None:
        self._put(turn := Item("turn", at), self.root)
        self._add_summary(turn)

    def _add_summary(self, holder: Item) -> None:
        if holder not in self._summaries:
            self._summaries[holder] = Item("summary", LAST)
            self._put(self._summaries[holder], holder)

    def _turn_at(self, at: str) -> Item:
        return self.root.children[bisect_right(self.root.children, at, key=time_of) - 1]

    def _holder(self, message: ConversationMessage, at: str) -> Item:
        """Returns the item that holds the message's thread."""
        purpose, turn = _purpose_of(message), self._turn_at(at)
        if purpose == "main":
            return turn
        if not (holder := self._threads.get(message["thread"])):
            # A subagent may be at work before the reply that starts it has ended.
            starter = message.get("started_by") if purpose == "subagent" else None
            holder = self._item_of("tool", starter) if starter else None
            if purpose == "compaction":  # An agent may need several tries, which are one divider.
                holder = next((each for each in turn.children[-2:-1] if each.name == purpose), None)
            if not holder or len([*holder.ancestors()]) > DEPTH_LIMIT:
                holder = Item("thread", name=purpose)
            if not holder.parent:
                holder.at = at
                self._put(holder, self._summaries[turn] if purpose == "background" else turn)
            if purpose == "subagent":
                self._add_summary(holder)
            self._threads[message["thread"]] = holder
        return holder

    def _group(self, holder: Item, item: Item) -> Item:
        """Returns the group for the item's kind under the holder, or in its summary."""
        holder = self._summaries.get(holder, holder)
        if not (group := self._groups.get((holder, item.kind))):
            group = self._groups[holder, item.kind] = Item("group", item.at, item.kind)
            self._put(group, holder)
        return group

    def _cause(self, item: Item | None, at: str) -> Item:
        """Returns the tool call that is or holds the item, or else the summary of that time."""
        above = (item, *item.ancestors()) if item else ()
        tool = next((each for each in above if each.kind == "tool"), None)
        return tool or self._summaries[self._turn_at(at)]

    def _item_of(self, kind: ItemKind, span_id: str) -> Item:
        if not (item := self.by_span.get(span_id)):
            item = self.by_span[span_id] = Item(kind)
        return item

    def _put(self, item: Item, parent: Item) -> None:
        if parent is not item.parent:
            # Only a forged record can put a call under itself.
            is_loop = item is parent or (item.children and item in parent.ancestors())
            item.move_to(self._turn_at(item.at) if is_loop else parent)
        self.changed.append(item)


def words_of(part: Part) -> str:
    """Returns what there is to read of any part but a tool call."""
    if part["type"] == "attachment":
        return attachment_label(part)
    if part["type"] == "tool_call":
        return ""
    cut = "\n[the record keeps no more]" * ("truncated" in part)
    return part["text"].lstrip("\n").rstrip() + cut


def _count_lines(part: Part) -> int:
    return words.count("\n") + 1 if (words := words_of(part)) else 0


def _purpose_of(message: ConversationMessage) -> str:
    """Returns the thread's purpose. Another zone's own thread is no turn of the user's agent."""
    purpose, zone = message["purpose"], zone_of(message)
    return f"zone {zone}" if purpose == "main" and zone != MAIN else purpose


def _kind_of(entry: TranscriptEntry) -> ItemKind:
    if entry.tool:
        return "tool"
    if entry.part["type"] == "thinking":
        return "thinking"
    if entry.part["type"] == "text" and entry.message["role"] in ("user", "assistant"):
        return "prompt" if entry.message["role"] == "user" else "reply"
    return "note"


def _name_of(entry: TranscriptEntry) -> str:
    if entry.part["type"] == "context" and entry.message["role"] in EARLIER:
        return EARLIER[entry.message["role"]]
    names = {"context": "Context", "attachment": "Attachment", "tool_result": "Result"}
    plain = "System prompt" if entry.message["role"] == "system" else "Message"
    return names.get(entry.part["type"], plain)
