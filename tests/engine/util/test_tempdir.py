"""Doctor and the demo work beside the state folder, where nothing else would clear up."""

import pytest

from support.fixtures import eventually
from support.terminal import Terminal


@pytest.mark.parametrize("how", ["interrupt", "hang up"])
def test_a_doctor_that_is_cut_short_leaves_nothing(busybox_image, workspace, crenel_home, how):
    def scratch():
        return [*crenel_home.parent.glob("crenel-doctor-*")]

    with Terminal(["doctor"], workspace) as terminal:
        terminal.expect("Host sockets")
        eventually(lambda: [run for each in scratch() for run in each.glob("home/live/*")])
        terminal.type("\x03") if how == "interrupt" else terminal.hang_up()
        assert terminal.process.wait(timeout=120)
    assert not scratch()


def test_a_demo_whose_terminal_closes_leaves_nothing(bubblewrap, workspace, crenel_home):
    with Terminal(["demo", *bubblewrap], workspace) as terminal:
        terminal.expect("Press a to")
        terminal.hang_up()
        terminal.process.wait(timeout=120)
    assert not [*crenel_home.parent.glob("crenel-demo-*"), *crenel_home.glob("projects/*")]
