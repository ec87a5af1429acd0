"""Shows the lines above and below the panes."""

from collections.abc import Callable, Container

from rich.text import Text
from textual.timer import Timer

from ..engine.record.runs import Run
from ..engine.view.run_registry import RunRegistry
from . import keys
from .controls.notice import Notice
from .controls.text_block import TextBlock
from .formatting import run_text, styled_text, zone_text
from .formatting.fleet_text import ROOMY

NOTICE_SECONDS = 6
# A notice wraps to at most this share of the screen.
NOTICE_SHARE = 6
# With less room than this, the first line leaves the command out.
COMMAND_LEAST = 10

ALWAYS, GENERAL = ("help", "screen.leave"), ("search", "copy", "app.command_palette")
# What a run that needs the user calls for.
FIRST = ("next_need", "act('apply')", "act('attach')")


def header(run: Run | None, registry: RunRegistry, needing: int, width: int) -> Text:
    """Returns the first line: how many runs need the user, and how the selected one is doing."""
    brand = styled_text.badge("crenel", "blue")
    if not run:
        return brand
    status, cost, about = registry.statuses.get(run.id), registry.cost(run), registry.overview(run)
    if needing > about.needs_you:
        label = f"{needing:,} {'needs' if needing == 1 else 'need'} you"
        brand = brand + styled_text.clickable(styled_text.badge(label, "yellow"), "full_stop")
    mark, words, style, _ = run_text.state(run, about, short=width < ROOMY)
    age = f" · {'up ' * (run.state == 'running')}{run_text.age(run)}" if width >= ROOMY else ""
    state = Text.assemble((f"{mark} {words}", style), (age, styled_text.MUTED))
    if fault := zone_text.fault(status):
        state.append(f"  {fault}", "bold red")
    left = Text("  ").join([brand, styled_text.plain(run_text.name(run), "bold"), state])
    tally = run_text.tally(run, status, cost)
    if left.cell_len + tally.cell_len >= width:
        tally = run_text.spending(cost, status) or tally
    if left.cell_len + tally.cell_len >= width:
        return styled_text.fit(left, width)
    if left.cell_len + tally.cell_len + COMMAND_LEAST <= width:
        left = Text.assemble(left, "  ", run_text.command(run))
    return styled_text.spread(left, tally, width - 1)


class Footer(TextBlock):
    """Shows on the last line the keys that work here, or for a few seconds a notice."""

    def __init__(self, unsuited: Callable[[], Container[str]]) -> None:
        """`unsuited` returns the actions to leave out, which are of no use with this run."""
        super().__init__(self._draw_line, id="footer")
        self._unsuited = unsuited
        self._notice: Notice | None = None
        self._timer: Timer | None = None

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())  # pyright: ignore[reportUnknownMemberType, reportUnknownLambdaType]

    def tell(self, notice: Notice | None) -> None:
        if self._timer:
            self._timer.stop()
        self._notice = notice
        if notice and not notice.sticky:
            self._timer = self.set_timer(NOTICE_SECONDS, lambda: self.tell(None))
        self.redraw()

    def _draw_line(self, width: int) -> list[Text]:
        if notice := self._notice:
            text = styled_text.plain(
                notice.text.replace("\n", " "), "bold red" if notice.failed else "bold"
            )
            most = 1 if notice.sticky else max(1, self.screen.size.height // NOTICE_SHARE)
            return styled_text.wrap(text, width)[:most]
        return [self._keys(width)]

    def _keys(self, width: int) -> Text:
        """Draws the keys. Help and quit always fit, and the others give way by their rank."""
        shown: dict[str, Text] = {}
        unsuited = self._unsuited()
        for _, binding, *_ in self.screen.active_bindings.values():
            if binding.show and binding.tooltip and binding.action not in unsuited:
                item = styled_text.hint(
                    binding.key, binding.description, name=keys.names(binding)[0]
                )
                shown.setdefault(binding.action, item)
        right = Text("  ").join(shown.pop(action) for action in ALWAYS if action in shown)
        left = [shown[action] for action in sorted(shown, key=self._rank)]
        lines = styled_text.flow(left, width - right.cell_len - 1)
        return styled_text.spread(lines[0] if lines else Text(), right, width)

    def _rank(self, action: str) -> int:
        """Orders the keys. Those for the run go before the view's own only in the list of runs."""
        if action in FIRST:
            return FIRST.index(action) - len(FIRST)
        if action.startswith("act("):
            return 0 if self.screen.query_one("#runs").has_focus_within else 3
        return 4 if action in GENERAL else 1 if action.startswith("screen.") else 2


class DemoHint(TextBlock):
    """Shows the demo's line of advice above the pending approvals."""

    def __init__(self) -> None:
        super().__init__(self._draw_advice, id="demo-hint")
        self.display = False
        self._advice = ""

    def tell(self, advice: str) -> None:
        """Shows the advice, with keys between backticks. It must be Crenel's own text."""
        self._advice = advice
        self.display = bool(advice)
        self.redraw()

    def _draw_advice(self, width: int) -> list[Text]:
        """Draws the advice, or only its first sentence on a low screen."""
        low = self.screen.size.height < styled_text.LOW_SCREEN
        parts = (self._advice.partition(". ")[0] if low else self._advice).split("`")
        words = [(part, styled_text.KEY if at % 2 else "") for at, part in enumerate(parts)]
        text = Text.assemble(styled_text.badge("DEMO", "cyan"), " ", *words)
        return styled_text.hang(text, width)
