from pathlib import Path

import pytest

from crenel.engine.project_import.interpolation import interpolate
from crenel.engine.project_import.project_files import ProjectFiles
from crenel.engine.util.errors import CrenelError
from support.imported_projects import initialised, write

SHOP = """\
    x-common: &common
      restart: always
      environment: &zone {TZ: UTC, LEVEL: 1.10}
    services:
      web:
        build: .
        ports: ["3000:3000", "80:8080", {target: 9229, published: "9230"}, "53:53/udp"]
        depends_on: [shop_db, cache]
        environment:
          - DATABASE_URL=postgres://shop_db:simple@shop_db:5432/shop_db
          - CACHE_HOST=shop-cache
          - SEARCH=http://search:7701/x
          - HTTPS_PROXY=http://proxy.test:3128
          - REGION
      worker: {build: {context: }, command: work}
      front: {image: nginx, depends_on: [web]}
      router: {image: traefik, volumes: ["/var/run/docker.sock:/var/run/docker.sock:ro"]}
      debug: {image: debugger, profiles: [tools], expose: ["7000-7001"]}
      console: {image: adminer}
      shop_db:
        <<: *common
        image: postgres:${PG:-16}
        environment: {<<: *zone, TZ: CET, POSTGRES_PASSWORD: simple, EMPTY: "", WORD: "null"}
        ports: ["5433:5433"]
        volumes:
          - ./pgdata:/var/lib/postgresql/data
          - ./sql:/docker-entrypoint-initdb.d
          - ~/.ssh:/root/.ssh
          - /etc:/host
          - ./out:/out
          - ./.git:/git
        cap_add: [SYS_ADMIN]
        deploy: {resources: {limits: {memory: 512M, cpus: "0.5"}}}
      cache:
        image: redis:7
        container_name: shop-cache
        command: redis-server --port 6380 --save ""
        volumes: [cache:/data, {type: volume, source: more, target: /data/more}, /anonymous]
      seed: {image: seeder, entrypoint: "", command: [sh, -c, "echo $$HOME"], user: "70:70"}
      search:
        image: finder
        ports: ["7701", "7702"]
        depends_on: {seed: {condition: service_completed_successfully}, router: }
"""


def test_services_become_zones_and_main_takes_the_apps_place(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("PG", "9")
    monkeypatch.setenv("REGION", "north")
    (workspace / "out").symlink_to(tmp_path)
    files = {"compose.yaml": SHOP, "Dockerfile": "FROM node", "sql/a.sql": "", ".git/x": ""}
    main, zones, text = initialised(files)
    assert zones.keys() == {"shop-db", "cache", "seed", "search"}
    assert (main.image, main.dockerfile) == (None, None)
    assert main.ports == ((3000, 3000), (9230, 9229))
    assert main.env["DATABASE_URL"] == "postgres://shop_db:simple@shop-db:5432/shop_db"
    assert (main.env["CACHE_HOST"], main.env["REGION"]) == ("cache", "north")
    assert "north" not in text
    assert "HTTPS_PROXY" not in main.env

    db, cache, seed, search = (zones[name] for name in ("shop-db", "cache", "seed", "search"))
    assert (db.image, db.listen, db.ports) == ("postgres:16", (5432,), ())
    assert (db.memory, db.cpus) == (512 << 20, 0.5)
    plain = {"TZ": "CET", "LEVEL": "1.10", "EMPTY": "", "WORD": "null"}
    assert db.env == plain | {"POSTGRES_PASSWORD": "simple"}
    assert db.data == (Path("/var/lib/postgresql/data"),)
    assert [(m.source, m.read_only) for m in db.mounts] == [(workspace / "sql", True)]
    assert cache.command == ("redis-server", "--port", "6380", "--save", "")
    assert (cache.listen, cache.data) == ((6380,), (Path("/data"),))
    assert (seed.job, seed.entrypoint, seed.user) == (True, (), "70:70")
    assert seed.command[-1] == "echo $HOME"
    assert (search.listen, search.depends_on) == ((7701,), ("seed",))
    for said in (
        *("worker: not a zone: it runs", "front: not a zone: it needs web", "profile tools"),
        *("router: not a zone: it needs the Docker socket", "console: not a zone", "cap_add"),
        *("/root/.ssh is left out", "/host is left out", "/out is left out", "/git is left out"),
        *("port 80 is left out", "53/udp", "HTTPS_PROXY left out", "is shop-db"),
    ):
        assert said in text


def test_a_service_can_be_asked_for():
    asked = ["--service=debug", "--service=worker", "--service=router"]
    _, zones, _ = initialised({"compose.yaml": SHOP, "Dockerfile": "FROM node"}, *asked)
    assert zones["debug"].listen == (7000, 7001)
    assert zones["worker"].dockerfile.content == b"FROM node"
    assert "router" not in zones


def test_files_merge_as_compose_merges_them():
    files = {
        "docker-compose.yml": """\
            include: [mail/compose.yaml]
            services:
              one:
                extends: {file: base/common.yml, service: base}
                command: [first]
                expose: [1]
                environment: [B=own, C=own]
                volumes: ["old:/store"]
              two: {image: two, expose: [1], user: someone, profiles: [extra]}
        """,
        "docker-compose.override.yml": """\
            services:
              one: {command: second, expose: [2], environment: {C: later}, volumes: [/store]}
              two: {expose: !override [3], user: !reset null}
        """,
        "base/common.yml": """\
            services:
              base: {image: base, environment: {A: base, B: base}, volumes: ["./a.ini:/a.ini"]}
        """,
        "base/a.ini": "",
        "mail/compose.yaml": "\ufeffservices:\r\n  mail:\r\n    image: mailpit:${TAG}\r\n",
        "mail/.env.example": "TAG=v1",
        ".env": "COMPOSE_PROFILES=extra\n",
    }
    _, zones, _ = initialised(files)
    one, two, mail = zones["one"], zones["two"], zones["mail"]
    assert (one.image, one.command, one.listen, one.data) == ("base", ("second",), (1, 2), ())
    assert one.env == {"A": "base", "B": "own", "C": "later"}
    assert one.mounts[0].source == Path.cwd() / "base/a.ini"
    assert (two.listen, two.user) == ((3,), None)
    assert (mail.image, mail.listen) == ("mailpit:v1", (1025, 8025))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$A ${A} $$A $ {} $1", "a a $A $ {} $1"),
        ("${E:-d} ${E-d} ${U-d} ${A:-d}", "d  d a"),
        ("${A:+x} ${E:+x} ${E+x} ${U+x}", "x  x "),
        ("${U:-${V:-${A}}}} ${A:?needed}", "a} a"),
        ('${U:-{"a": 1}} ${A:-{"a": 1}}', '{"a": 1} a'),
    ],
)
def test_interpolation(workspace, text, expected):
    assert interpolate(text, {"A": "a", "E": ""}, ProjectFiles(workspace)) == expected


def test_no_secret_is_copied_and_the_zones_password_fits_everywhere(tmp_path, monkeypatch, capsys):
    token = "ghp_" + "Zq3xK9mW2pLr7Tn4Vb8Yc1Hd6Fg5Js0AeUiO"
    monkeypatch.setenv("FROM_SHELL", "shell-value")
    (tmp_path / "elsewhere.env").write_text("OUTSIDE=outside-value")
    files = {
        ".env": """\
            DB_USER=shop
            DB_PASS=hunter2
            API_KEY=letmein
            ODD=k8Jd2mQx7Lp4Zr9Tw3Vb
            DATABASE_URL=postgres://shop:hunter2@db:5432/shop
            MAIL=smtp://me:swordfish@mail.test
            UNRELATED=private-note
        """,
        "compose.yaml": f"""\
            services:
              app:
                build: .
                env_file: [.env, {tmp_path}/elsewhere.env]
                environment:
                  SECOND: postgres://${{DB_USER}}:${{DB_PASS}}@db/x
                  INNOCENT: ${{API_KEY}}
                  OTHER: a-${{ODD}}
                  MAIL: $MAIL
                  WRITTEN: {token}
                  SHELL_COPY: x$FROM_SHELL
                  GITHUB_TOKEN:
              db:
                image: postgres
                env_file: .env
                environment: {{POSTGRES_USER: $DB_USER, POSTGRES_PASSWORD: $DB_PASS}}
              cache: {{image: redis, command: "redis-server --requirepass ${{DB_PASS}}"}}
              tunnel: {{image: tunnel, command: "run --token ${{API_KEY}}"}}
              built: {{build: {{context: pg, args: {{KEY: $API_KEY, V: "17"}}}}}}
              bare: {{image: mysql}}
        """,
        "compose.override.yaml": """\
            services:
              db: {environment: {MY_SECRET: opensesame}}
              store: {image: store, command: --requirepass sesame1 --password=sesame2 --port 1}
        """,
        "pg/Dockerfile": "ARG V=15\nFROM postgres:$V\nARG KEY\n",
    }
    main, zones, text = initialised(files)
    everything = text + capsys.readouterr().err + Path("Dockerfile.zone-built").read_text()
    secrets = "hunter2 letmein k8Jd2 swordfish private-note sesame shell-value outside-value"
    assert [each for each in (*secrets.split(), token) if each in everything] == []
    password = zones["db"].env["POSTGRES_PASSWORD"]
    assert zones["db"].env == {"POSTGRES_USER": "shop", "POSTGRES_PASSWORD": password}
    assert main.env["DATABASE_URL"] == f"postgres://shop:{password}@db:5432/shop"
    assert main.env["SECOND"] == f"postgres://shop:{password}@db/x"
    assert main.env["DB_PASS"] == zones["cache"].command[-1] == password
    assert zones["store"].command[1:] == (password, f"--password={password}", "--port", "1")
    assert zones["bare"].env == {"MYSQL_ROOT_PASSWORD": password}
    assert b'ARG V="17"\nFROM postgres:$V\nARG KEY\n' in zones["built"].dockerfile.content
    assert "GITHUB_TOKEN left out: it may hold a secret" in text
    assert "tunnel: not a zone: its command is left out" in text


def test_odd_names_and_text_stay_text():
    services = r"""
        services:
          main: {image: a, environment: {A: "x\npolicy: net allow_http evil.test", B: "\e[2J: #"}}
          "1": {image: b, "x\nunlisted: allow": 1}
          my_db: {image: c}
          my-db: {image: d}
          broken: {image: "not an image"}
    """
    many = "".join(f"      extra{number}: {{image: e}}\n    " for number in range(20))
    main, zones, text = initialised({"compose.yaml": services + many})
    assert zones["zone-main"].env == {"A": "x\npolicy: net allow_http evil.test", "B": "\x1b[2J: #"}
    assert [zones[name].image for name in ("zone-1", "my-db", "my-db-2")] == ["b", "d", "c"]
    assert main.unlisted == "auto"
    assert "broken: not a zone" in text
    assert "extra19: not a zone: a run has at most 16" in text


_DOUBLING = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("services:\n  a: [", "compose.yaml:2: this is not valid YAML"),
        ("services: [a]", "services: expected a map"),
        ("services: {a: {ports: [[1]]}}", "a: ports: expected one value"),
        ("services: {a: {image: a, image: b}}", "image is set twice"),
        ("services: {a: {image: '${A'}}", "is not of the form"),
        ("services: {a: {extends: a}}", "extends goes round"),
        ("include: [compose.yaml]", "include goes round"),
        ("services: {a: {image: a, depends_on: [a]}}", "depends_on goes round"),
        ("a0: &a0 x\n" + _DOUBLING, "at most 100000 values"),
        (f"services: {{a: {{expose: {[*range(501)]}}}}}", "at most 500 entries"),
        ("a: &a [*a]", "32 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_named_and_nothing_is_written(text, message):
    with pytest.raises(CrenelError, match=message):
        initialised({"compose.yaml": text})
    assert not Path("agent.yaml").exists()
    assert initialised({}, "--no-import")[1] == {}


def test_a_link_out_of_the_folder_is_not_read(workspace, tmp_path):
    write({tmp_path / "mine.yaml": "services: {a: {image: private}}"})
    (workspace / "compose.yaml").symlink_to(tmp_path / "mine.yaml")
    with pytest.raises(CrenelError, match="leads out of this folder"):
        initialised({})
