"""What the dashboard shows of a run with zones. The records are real, and the status is mocked."""

from crenel.app.dashboard.actions import shell
from crenel.engine.control import client, summary
from support.dashboards import dashboard
from support.fleets import Fleet, question
from support.zone_runs import recorded_zones


def zone(name, state, code=None):
    return {"name": name, "state": state, "exit_code": code}


async def test_rows_say_their_zone_and_are_filtered_by_it():
    run = recorded_zones()
    zones = [zone("db", "stopped", 0), zone("db-tools", "died", 3)]
    summary.store(run.folder, summary.empty(None) | {"zones": zones})
    async with dashboard(run.run_id, size=(110, 40)) as viewer:
        await viewer.press("2")
        await viewer.see("✗ db-tools died (exit 3) · db stopped", "│ testing", "(under zones.db-")
        assert "checkpoint" not in viewer.text
        await viewer.enter("slash", "zone:db")
        await viewer.see("[db] ┃ checkpoint", without=["testing", "[db-tools]"])
        await viewer.press("3")
        await viewer.see("[db] zone/run", "[db-tools] zone/run")
        await viewer.enter("slash", "zone:db")
        await viewer.see("[db] zone/run", without=["[db-tools]"])
        await viewer.press("4")
        await viewer.see("[db-tools] b.test/", "a.test/")
        await viewer.enter("slash", "zone:main")
        await viewer.see("a.test/", without=["b.test/"])
        await viewer.press("5")
        await viewer.enter("slash", "zone:db type:console")
        await viewer.see("[db] checkpoint", "2 entries", without=["testing"])
        await viewer.press("7")
        await viewer.see("Fix the tests", "zone db-tools", without=["Sum this up"])


async def test_a_live_run_shows_who_asks_and_what_died_and_enters_a_zone(monkeypatch):
    fleet, calls = Fleet(monkeypatch), []
    port = {"port": 8000, "host_port": None, "listening": True, "command": "httpd", "zone": "web"}

    def publish(_run, *arguments):
        calls.append(arguments)
        return port | {"host_port": 8000}

    monkeypatch.setattr(client, "publish", publish)
    monkeypatch.setattr(shell, "run_in_terminal", lambda _app, *words: calls.append(words[2:]))
    run = fleet.start("shop", zones=["main", "db", "web"])
    fleet.set_status("shop", zones=[zone("db", "ready"), zone("web", "ready")], ports=[port])
    async with dashboard(run.run_id, size=(110, 40)) as viewer:
        await viewer.see("db ready · web ready", without=["died"])
        fleet.set_status("shop", zones=[zone("db", "died", 1), zone("web", "ready")])
        await viewer.until(lambda: viewer.text.count("✗ db died") == 3)

        for name, refusal in (("db", "the zone db is not running"), ("x", "only main, db, web")):
            await viewer.enter("S", name)
            await viewer.see(refusal)
        await viewer.enter("S", "web")
        await viewer.enter("S", "")
        await viewer.press("P")
        await viewer.see("[web] httpd")
        assert calls == [("--zone=web",), ("--zone=main",)]
        await viewer.press("enter")
        await viewer.see("port 8000 of the zone web is published")
        assert calls[2:] == [(8000, None, "web")]

        fleet.report("shop", questions=[question() | {"zone": "web"}])
        await viewer.see("[web] files.packages.test:443")
    fleet.close()
