"""Gives the screen its last line: notices, questions to answer, and work in progress."""

from collections.abc import Callable, Container

from textual.screen import Screen

from ...widgets.bars import Footer
from ...widgets.controls.app_access import app_of
from ...widgets.controls.notice import Notice, report_outcome
from ...widgets.controls.prompt import Ask, Prompt
from .run_actions import RunLauncher


class PromptScreen(Screen[None], inherit_bindings=False):
    def __init__(self, unsuited: Callable[[], Container[str]]) -> None:
        super().__init__()
        self.footer, self.prompt = Footer(unsuited), Prompt()
        self._launcher = RunLauncher()

    def on_unmount(self) -> None:
        self._launcher.cancel()

    def on_notice(self, notice: Notice) -> None:
        self.footer.tell(notice)

    def confirm(self, question: str, act: Callable[[], str]) -> None:
        """Asks in the last line, and performs `act` if the answer is yes."""
        self.ask(
            question,
            lambda reply: act() if _is_yes(reply) else "Left as it is",
            example="y, then Enter",
        )

    def ask(
        self, label: str, act: Callable[[str], str], value: str = "", example: str = ""
    ) -> None:
        """Asks for a line of text, and performs `act` with it."""

        def entered(text: str) -> None:
            if text:
                self.on_notice(Notice("Working…", sticky=True))
                self.perform(lambda: act(text))

        self.prompt.ask(Ask(label, value, example, entered=entered))

    def perform(self, act: Callable[[], str]) -> None:
        """Calls `act` in a thread, and shows its result or its error in the last line."""
        self.run_worker(report_outcome(self, act))

    def action_leave(self) -> None:
        def entered(reply: str) -> None:
            if _is_yes(reply):
                app_of(self).exit()

        if self._launcher.starting:
            label = "Cancel the run that is starting, and leave?"
            self.prompt.ask(Ask(label, example="y, then Enter", entered=entered))
        else:
            app_of(self).exit()

    def start_run(self, command: str, words: list[str]) -> str:
        """Starts a run and shows its progress. It blocks, and returns the run's id."""
        return self._launcher.start(
            command, words, lambda text: self.post_message(Notice(f"Starting: {text}", sticky=True))
        )


def _is_yes(reply: str) -> bool:
    return reply.lower() in ("y", "yes")
