"""Defines the Textual app, which wires the screen, the themes and the palette together."""

from collections.abc import Iterable
from functools import partial

from textual.app import App, SystemCommand
from textual.screen import Screen

from ...widgets import keys
from .alerts import Alerts
from .screen import MainScreen
from .themes import DARK, LIGHT

# The palette finds these by name, but a stray Enter in it should neither answer nor just scroll.
_UNLISTED = {binding.tooltip for binding in (*keys.ANSWERS, *keys.MOVING)}


class Dashboard(App[None], inherit_bindings=False):
    TITLE = "crenel"
    CSS_PATH = "dashboard.tcss"
    ALLOW_SELECT = False

    def __init__(self, run_id: str | None = None) -> None:
        super().__init__()
        self.main = MainScreen(run_id, Alerts(self.signal))
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = DARK.ansi(), LIGHT.ansi()
        for palette in (DARK, LIGHT):
            self.register_theme(palette.theme())
        self.theme = DARK.name

    def get_default_screen(self) -> MainScreen:
        return self.main

    def signal(self, sequence: str) -> None:
        """Writes a control sequence through the driver, so never in the middle of a repaint."""
        if self._driver:
            self._driver.write(sequence)

    def action_toggle_dark(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        """Returns the palette's commands: one for each key that works where the focus is."""
        offered: dict[str, SystemCommand] = {}
        for node, binding, *_ in screen.active_bindings.values():
            if binding.priority and binding.tooltip and "palette" not in binding.action:
                act = partial(self.run_action, binding.action, node)
                key = f"key: {keys.names(binding)[0]}"
                listed = binding.tooltip not in _UNLISTED
                offered.setdefault(binding.action, SystemCommand(binding.tooltip, key, act, listed))
        return offered.values()
