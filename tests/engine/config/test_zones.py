import pickle
from dataclasses import fields, replace
from pathlib import Path

import pytest

from crenel.engine.config.options import ZONE_OPTIONS
from crenel.engine.config.project_file import ProjectFile
from crenel.engine.config.remembered_rules import RememberedRules
from crenel.engine.config.settings import Settings
from crenel.engine.model.project import Project
from crenel.engine.util.errors import CrenelError
from support.grants import grant
from support.policies import http, lines, run_settings, tcp

ZONES = """\
zones:
  api:
    command: [serve, --port, "7000"]
    listen: 7000
    depends_on: [db]
    workspace: ro
    workdir: ./server
    policy: |
      net allow_http docs.test
  db:
    image: postgres:17
    entrypoint: []
    user: 70:70
    env: {POSTGRES_PASSWORD: dev}
    listen: [5432, 5432]
    data: [/var/lib/db/]
    start_timeout: 5
    memory: 1g
  tool: {command: tool --stdio, stdio: true, backend: bubblewrap}
"""


def zones_of(text, *flags):
    Path("agent.yaml").write_text(text)
    main = run_settings("--trust", *flags)
    return {each.zone: each for each in (main, *main.zones)}


def test_each_zone_has_whole_settings():
    found = zones_of(ZONES, "--image", "tools")
    main, api, db, tool = (found[name] for name in ("main", "api", "db", "tool"))
    assert [*found].index("db") < [*found].index("api")
    assert (main.workspace, main.listen, api.zones) == ("rw", (), ())
    assert (api.command, api.listen) == (("serve", "--port", "7000"), (7000,))
    assert (api.workspace, api.workdir, api.depends_on) == ("ro", Path("server"), ("db",))
    assert (api.image, api.entrypoint, lines(api)) == ("tools", (), ['net allow_http "docs.test"'])
    assert (db.image, db.command, db.entrypoint, db.user) == ("postgres:17", (), (), "70:70")
    assert (db.workspace, db.data, db.listen) == ("none", (Path("/var/lib/db"),), (5432,))
    assert (db.env, db.start_timeout, db.memory) == ({"POSTGRES_PASSWORD": "dev"}, 5, 1 << 30)
    assert (tool.backend, tool.image, tool.stdio) == ("bubblewrap", None, True)
    assert api.policy.decide(tcp("db:5432")).action == "allow"
    assert [each.zone for each in pickle.loads(pickle.dumps(main)).zones] == [*found][1:]
    assert ZONE_OPTIONS.keys() <= {field.name for field in fields(Settings)}


def test_no_right_passes_between_zones(workspace):
    grant("acme.test"), grant("tracker.test", name="tracker")
    RememberedRules(Project.at(workspace)).add("net allow_http earlier.test")
    RememberedRules(Project.at(workspace), "tool").add("net allow_http answered.test")
    main, tool = zones_of(
        "grants: [acme]\nenv: {A: 1}\nmounts: [.:/w]\nadd_hosts: [h.test:10.0.0.1]\nports: [81]\n"
        "policy: [net allow_http a.test, use agents/claude, fs allow_read /etc]\nbring: [claude]\n"
        "unlisted: allow\nmemory: 1g\nzones: {tool: {command: claude, grants: [tracker]}}",
        *("--allow", "b.test", "--rule", "secret allow A b.test", "--rule", "mcp allow b.test *"),
    ).values()
    assert ([*tool.env], [each.name for each in tool.grants]) == (["TRACKER"], ["tracker"])
    assert not (tool.mounts or tool.add_hosts or tool.ports or tool.bring or tool.memory)
    assert (tool.unlisted, tool.agent, tool.policy.fragments) == ("auto", None, ())
    assert {rule.origin for rule in tool.policy.every_rule} == {"remembered", "grant tracker"}
    assert tool.policy.decide(http("earlier.test")).action == "unlisted"
    assert tool.policy.decide(http("answered.test")).action == "allow"
    assert "TRACKER" not in main.env
    for host in ("tracker.test", "answered.test"):
        assert main.policy.decide(http(host)).action == "unlisted"


def test_a_zone_keeps_the_users_restrictions_and_what_holds_for_the_run(crenel_home):
    (crenel_home / "fragments/own.rules").write_text("net deny own.test\nnet allow_http a.test")
    (crenel_home / "config.yaml").write_text(
        "policy: [use own, fs deny .keys, exec deny sudo]\nunlisted: deny\napprover: decide\n"
        "upstream_proxy: http://proxy.test"
    )
    main, db = zones_of(
        "policy: [net deny db.test, fs deny .env, exec deny gosu]\nzones: {db: {image: db}}",
        *("--rule", "net ask flag.test /x/**", "--budget", "2"),
    ).values()
    assert [rule.text for rule in db.policy.every_rule] == [
        *('net deny "own.test"', 'net ask "flag.test" "/x/**"'),
        *('fs deny ".keys"', 'exec deny "sudo"', 'fs deny ".env"'),
    ]
    assert (db.unlisted, db.approver, db.budget) == ("deny", ("decide",), 2)
    assert db.upstream_proxy == "http://proxy.test"
    (db,) = replace(main, isolate=True, copy_id="c", name="n", command=("x",)).zones
    assert (db.isolate, db.copy_id, db.name, db.command) == (True, "c", "n", ())


def test_what_any_zone_can_write_is_kept_from_the_hosts_tools(tmp_path):
    one, two, own = (tmp_path / name for name in ("one", "two", "own"))
    one.mkdir(), two.mkdir(), own.mkdir()
    text = (
        f"mounts: ['{own}:/m']\nzones:\n  a: {{image: a, mounts: ['{one}:/m']}}\n"
        f"  b: {{image: b, policy: fs allow_write {two}}}"
    )
    for each in (*zones_of(text).values(), *zones_of(text, "--no-zones").values()):
        assert {one, two, own} <= {*each.writable}


def test_the_users_zone_joins_unless_the_project_has_one_of_its_name(crenel_home):
    (crenel_home / "config.yaml").write_text(
        "zones: {notes: {image: notes}, db: {image: own, env: {KEY: k}}}"
    )
    found = zones_of("zones: {db: {image: theirs}}")
    assert (found["notes"].image, found["db"].image, found["db"].env) == ("notes", "theirs", {})


@pytest.mark.parametrize(
    ("keys", "flags", "names"),
    [
        ("", ["--no-zones"], {None}),
        ("", ["--only-zone", "api"], {"main", "api", "db"}),
        ("only_zones: [db]", ["--only-zone", "tool"], {"main", "db", "tool"}),
        ("only_zones: [db]", ["--no-zones"], {None}),
        ("no_zones: true", ["--only-zone", "db"], {"main", "db"}),
        ("", ["--no-zones", "--only-zone", "db", "--no-zones"], {None}),
    ],
)
def test_a_run_with_some_zones_or_none(keys, flags, names):
    found = zones_of(ZONES + keys, *flags)
    assert found.keys() == names
    assert all(each.policy.zones.keys() == names - {name} for name, each in found.items())


def test_a_zone_that_is_left_out_needs_none_of_its_files():
    text = "policy: mcp deny db drop\nzones: {db: {dockerfile: D, mounts: ['seed:/s']}}"
    main = zones_of(text, "--no-zones")[None]
    assert main.notes == ("zones left out: db",)
    assert "the zone db was left out" in main.policy.with_rules([]).decide(http("db")).reason
    elsewhere = run_settings("--no-zones", "--add-host=db:127.0.0.1")
    assert elsewhere.policy.decide(http("db")).action == "unlisted"
    with pytest.raises(CrenelError, match=r"the zone db: .*/seed does not exist"):
        run_settings()
    Path("seed").touch()
    with pytest.raises(CrenelError, match=r"the zone db: .*/D is missing"):
        run_settings()
    Path("D").write_text("FROM scratch")
    with pytest.raises(CrenelError, match="has changed since you trusted it"):
        run_settings()


@pytest.mark.parametrize(
    ("keys", "way"),
    [
        ("command: python server.py, workspace: ro", "it names server.py"),
        ("command: [sh, -c, 'cd WS && make'], workspace: ro", "it names cd "),
        ("command: linked, workspace: ro", "it names .*/bin/linked"),
        ("image: a, env: {PYTHONPATH: WS/src}, workspace: rw", "it names .*/src"),
        ("image: a, workdir: ., workspace: ro", "it starts in"),
        ("image: a, mounts: ['server.py:/app.py:ro']", "it mounts"),
        ("image: a, mounts: ['SHARED:/app:ro']", "it mounts"),
        ("image: a, policy: fs allow_read SHARED", "it mounts"),
        ("dockerfile: Copying", "its build copies"),
        ("dockerfile: Binding", "its build copies"),
        ("dockerfile: Installing", None),
        ("command: [tracker-mcp, --port, '7000'], workspace: ro", None),
        ("image: a, command: python server.py, mounts: ['OWN:/cache']", None),
    ],
)
def test_a_zone_with_a_grant_runs_nothing_that_main_writes(
    workspace, tmp_path, monkeypatch, keys, way
):
    grant("acme.test")
    places = {"WS": workspace, "SHARED": tmp_path / "shared", "OWN": tmp_path / "bin"}
    for word, folder in places.items():
        folder.mkdir(exist_ok=True)
        keys = keys.replace(word, str(folder))
    (workspace / "server.py").touch(0o755)
    (tmp_path / "bin/linked").symlink_to(workspace / "server.py")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    Path("Copying").write_text("FROM a\n copy --chown=1 . /app")
    Path("Binding").write_text("FROM a\nRUN --mount=type=bind,target=/s make -C /s")
    Path("Installing").write_text("FROM a\nRUN --mount=type=cache,dst=/c x\nCOPY --from=b /x /x")
    text = f"mounts: ['{places['SHARED']}:/m']\nzones:\n  tool: {{grants: [acme], {keys}"
    if not way:
        assert not zones_of(text + "}")["tool"].runs_workspace_code
        return
    with pytest.raises(CrenelError, match=f"the zone tool: {way}"):
        zones_of(text + "}")
    assert zones_of(text + "}", "--grant=acme")["tool"].runs_workspace_code
    assert zones_of(text + ", runs_workspace_code: true}")["tool"].runs_workspace_code
    assert "can then act with" in "".join(ProjectFile.read(workspace).review())


@pytest.mark.parametrize(
    ("zones", "cause"),
    [
        ("[db]", "1: expected lines of the form `NAME:`"),
        ("{db: postgres}", "1: expected lines of the form `key: value`"),
        ("\n  db:", "2: the zone db: give it a command, an image"),
        ("\n  main: {image: a}", "2: main is the command's own zone"),
        ("{localhost: {image: a}}", "own address"),
        ("{my_db: {image: a}}", "cannot name a zone"),
        ("{../x: {image: a}}", "cannot name a zone"),
        ("\n  db:\n    image: a\n    listn: 1", "4: .*Did you mean listen"),
        ("{db: {environment: {A: 1}}}", "Compose. A zone has env"),
        ("{db: {zones: {}}}", "does not take zones"),
        ("{db: {approver: x}}", "does not take approver"),
        ("\nlisten: [80]", "2: listen is a key of a zone"),
        ("{db: {listen: ['80:80']}}", "goes in `ports`"),
        ("{db: {listen: [0]}}", "port"),
        ("{db: {listen: [61080]}}", "proxy's port"),
        ("{db: {data: [pgdata]}}", "a folder in the zone"),
        ("{db: {data: [/a/..]}}", "a folder in the zone"),
        ("{db: {image: a, data: [/a, /a/b]}}", "/a/b is within /a"),
        ("{db: {image: a, data: [/a], mounts: ['.:/a']}}", "both in data and"),
        ("{db: {image: a, workdir: sub}}", "Add `workspace: ro`"),
        ("{db: {image: a, workdir: ../x}}", "in the workspace"),
        ("{db: {image: a, backend: bubblewrap}}", "the zone db: .*exclude one another"),
        ("{db: {command: a, user: root}}", "user replaces an image's"),
        ("{db: {command: a, stdio: true, listen: 1}}", "has no ports"),
        ("{db: {command: a, stdio: true, policy: mcp deny db drop}}", "policy of the caller"),
        ("{db: {image: a, grants: [none]}}", "the zone db: .*none"),
        ("{db: {image: a, depends_on: [bd]}}", "depends_on of db: unknown zone 'bd'"),
        ("{a: {image: a, depends_on: b}, b: {image: a, depends_on: a}}", "a → b → a"),
        ("{db: {image: a, ports: [81]}}\nports: ['81:80']", "main and db both publish"),
        ("{db: {image: a}}\nadd_hosts: [db:10.0.0.1]", "both a zone and an added host"),
        ("{db: {image: a}}\nonly_zones: [dbb]", "Did you mean db"),
        ("".join(f"\n  z{n}: {{image: a}}" for n in range(17)), "at most 16 zones"),
        ("".join(f"\n  z{n}:" for n in range(65)), "at most 64 zones"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named(zones, cause):
    with pytest.raises(CrenelError, match=cause):
        zones_of(f"zones: {zones}")


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        ("Dockerfile", "FROM other", r"\+ zone db: +\| FROM other"),
        ("db.rules", "env KEY", r"\+ zone db: policy +\| env KEY \(copied"),
        ("seed", None, r"\+ zone db: mounts +/etc at /seed"),
        ("agent.yaml", "zones: {api: {image: a, grants: [acme]}}", r"\+ zone api: grants"),
    ],
)
def test_trust_covers_all_that_a_zone_names(workspace, name, content, shown):
    grant("acme.test")
    (workspace / "Dockerfile").write_text("FROM scratch")
    (workspace / "db.rules").touch()
    (workspace / "seed").touch()
    zones_of(
        "zones:\n  db: {dockerfile: Dockerfile, mounts: ['seed:/seed:ro'],\n"
        "    policy: use ./db.rules}"
    )
    assert ProjectFile.read(workspace).is_trusted
    (file := workspace / name).unlink()
    file.write_text(content) if content else file.symlink_to("/etc")
    with pytest.raises(CrenelError, match=shown):
        run_settings()


def test_a_zone_with_a_grant_takes_over_no_dockerfile_that_trust_leaves_out():
    grant("acme.test")
    Path("D").write_text("FROM a")
    text = "zones: {tool: {command: a, grants: [acme]}}"
    assert zones_of(f"dockerfile: D\n{text}")["tool"].dockerfile
    with pytest.raises(CrenelError, match="it is built from"):
        zones_of(text, "--dockerfile=D")
