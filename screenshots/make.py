"""Regenerates the pictures in this folder from the demo's real runs, by pressing real keys.

./dev screenshots [FOLDER [COLUMNSxROWS]]
"""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from crenel.app.dashboard.application import Dashboard
from crenel.app.demo.run import demo_runs
from crenel.app.demo.scenario import BUG_FIX, CLEAN_UP, PACKAGES, PASTE

# A reader's pause, which also gives the time axis something to show.
READING_SECONDS = 1.0
PRIVATE = (f"{Path.home()}/", f"{gettempdir()}/", sys.base_prefix, str(Path(__file__).parents[1]))
FONTS = "ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace"


def save(app, path):
    """Saves the screen as an SVG that loads no outside font and has the same ids every time."""
    svg = app.export_screenshot(title="crenel", simplify=True)
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = re.sub(r"terminal-\d+", "t", svg).replace("Fira Code, monospace", FONTS)
    svg = re.sub(
        r'<clipPath id="t-line.*?</clipPath>| clip-path="url\(#t-line-\d+\)"',
        "",
        svg,
        flags=re.DOTALL,
    )
    svg = svg.replace("<text ", '<text xml:space="preserve" ').replace(": 20px", ": 20.26px")
    if any(place in svg for place in PRIVATE):
        sys.exit(f"{path.name} would show a path of this machine")
    path.write_text(re.sub(r"\s*\n\s*", "\n", svg))


async def tour(ids, folder, size):
    run_id = ids[BUG_FIX.name]
    undo = [sys.executable, "-m", "crenel.app", "undo", "-y", ids[CLEAN_UP.name]]
    app = Dashboard(run_id)
    questions = app.main.approvals.questions

    async def until(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.05)
        await asyncio.sleep(READING_SECONDS)

    def asks_for(host):
        return lambda: questions.waiting and questions.selected.question["host"] == host

    async def picture(name, *keys):
        for key in keys:
            await pilot.press(key)
            await pilot.pause(0.1)
        await pilot.pause(0.5)
        app.main.footer.tell(None)
        await pilot.pause()
        save(app, folder / f"{name}.svg")

    async with app.run_test(size=size) as pilot:
        await until(asks_for(PACKAGES))
        await asyncio.to_thread(subprocess.run, undo, check=True, capture_output=True)
        await pilot.press("a")
        await until(asks_for(PASTE))
        await picture("dashboard")
        await pilot.press("d")
        await until(lambda: app.main.registry.runs[run_id].state == "exited")
        await picture("conversation", *"kkkk", "l", "G")
        await picture("spans", "3", "G")
        await picture("changes", "6")
        await picture("network", "4", "k", "k", "k", "k", "k", "enter")
        await picture("audit", "t", "5", "/", *"type:approval", "enter", "k", "k", "enter")


def main(folder=Path(__file__).parent, size="150x38"):
    with TemporaryDirectory() as home:
        os.environ["CRENEL_HOME"] = home
        os.environ.pop("NO_COLOR", None)
        with demo_runs() as ids:
            asyncio.run(tour(ids, Path(folder), tuple(map(int, size.split("x")))))


if __name__ == "__main__":
    main(*sys.argv[1:])
