"""The demo where the only back end is an engine in a VM."""

import os


def test_the_demo_needs_only_the_relays_image_and_the_home_folder(
    crenel, distant, python_image, crenel_home, recorded, monkeypatch
):
    monkeypatch.setenv("PATH", os.devnull)
    result = crenel("demo")
    assert result.returncode == 0, result.stderr
    assert {entry["status"] for entry in recorded("network", "demo")} == {200, 403}
    started = recorded("events", "demo")[0]["data"]
    assert started["image"] == python_image
    assert started["cwd"].startswith(f"{crenel_home.parent}/crenel-demo-")
    assert not [*crenel_home.parent.glob("crenel-demo-*")]
