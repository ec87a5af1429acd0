"""Starting a run from the dashboard, in a real terminal."""

import os

from support.fixtures import eventually
from support.terminal import Terminal


def test_a_file_that_is_not_trusted_is_shown_whole_and_asked_about(bubblewrap, workspace):
    (workspace / "agent.yaml").write_text('policy: |\n  net allow_http "a.test"\n')
    with Terminal([], workspace) as terminal:
        terminal.expect("no runs yet")
        for times, reply, then in [(1, "\x03", "No run can start"), (2, "y\r", "[OPTIONS]")]:
            terminal.type("o")
            eventually(lambda n=times: terminal.text() and terminal.output.count(b"[y/N]") == n)
            assert 'net allow_http "a.test"' in terminal.text()
            terminal.type(reply)
            terminal.expect(then)
        terminal.type(f"{bubblewrap[0]} -- true\r")
        terminal.expect("exit 0")


def test_a_build_shows_its_progress_and_leaving_cancels_it(busybox_image, workspace, crenel_home):
    step = f"RUN echo {os.urandom(8).hex()}; busybox sleep 120"
    (workspace / "Dockerfile").write_text(f"FROM {busybox_image}\n{step}\n")
    with Terminal([], workspace) as terminal:
        terminal.expect("no runs yet")
        terminal.type("o--dockerfile=Dockerfile -- true\r")
        terminal.expect("Starting: ")
        eventually(lambda: list(crenel_home.glob("live/*")))
        terminal.type("q")
        terminal.expect("Cancel the run that is starting")
        terminal.type("y\r")
        assert terminal.exit_code() == 0
    assert not [*crenel_home.glob("runs/*"), *crenel_home.glob("live/*")]
