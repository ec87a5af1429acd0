"""Drives the real dashboard under Textual's pilot, and reads its screen as a person would."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual import events

from crenel.app.dashboard.application import Dashboard
from crenel.engine.view.approval_selection import SETTLE_SECONDS

PATIENCE = 60


class Viewer:
    def __init__(self, pilot):
        self.pilot, self.app, self.main = pilot, pilot.app, pilot.app.main
        self.views = self.main.views

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def lines(self):
        return [strip.text for strip in self.strips]

    @property
    def text(self):
        return "\n".join(self.lines)

    def style_of(self, text):
        x, y = self.place_of(text)
        return self.app.screen.get_style_at(x, y)

    def place_of(self, text):
        return next((line.index(text), y) for y, line in enumerate(self.lines) if text in line)

    async def press(self, *keys):
        await self.pilot.press(*keys)

    def burst(self, text):
        """Sends keys all at once, before the first has been dealt with."""
        names = {"/": "slash", "\r": "enter", "\x1b": "escape", " ": "space"}
        for character in text:
            key = events.Key(names.get(character, character), character)
            self.app.post_message(key.set_sender(self.app))

    async def enter(self, key, text):
        """Opens a prompt with `key`, types `text` and confirms it."""
        await self.press(key)
        self.burst(f"{text}\r")
        await self.until(lambda: not self.main.prompt.display)

    async def click(self, text, **options):
        await self.see(text)
        await self.pilot.click(offset=self.place_of(text), **options)

    async def scroll_down(self, text):
        await self.pilot._post_mouse_events([events.MouseScrollDown], offset=self.place_of(text))

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"it never came to pass:\n{self.text}"
            await asyncio.sleep(0.03)

    async def see(self, *texts, without=()):
        def holds():
            screen = self.text
            return all(t in screen for t in texts) and not any(t in screen for t in without)

        await self.until(holds)

    async def settle(self):
        """Waits for the updates that the dashboard has put off."""
        await self.until(lambda: not (self.main._listing or self.views._is_due))
        await self.pilot.pause()

    async def on_cursor(self, text):
        await self.until(lambda: any(text in line.partition("▌")[2] for line in self.lines))

    async def read(self, *texts):
        """Sees a question, and takes the moment that a person would before answering."""
        await self.see(*texts)
        await asyncio.sleep(SETTLE_SECONDS)


@asynccontextmanager
async def dashboard(run_id=None, size=(100, 30)):
    async with Dashboard(run_id).run_test(size=size) as pilot:
        await pilot.pause()
        yield Viewer(pilot)
