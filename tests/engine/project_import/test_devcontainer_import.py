from pathlib import Path

import pytest

from crenel.engine.util.errors import CrenelError
from support.imported_projects import initialised, write
from support.service_images import postgres_image

CONTAINER = ".devcontainer/devcontainer.json"


def test_the_image_variables_and_ports_are_taken(workspace, monkeypatch):
    monkeypatch.setenv("EDITOR_NAME", "ed")
    container = """\
        // A comment, and commas at the ends.
        {
          "image": "example.test/python:3", /* "image": "other" */
          "containerEnv": {"URL": "http://a.test//b", "LIB": "/workspaces/app/lib:/opt", "N": 1},
          "remoteEnv": {
            "EDITOR_NAME": "${localEnv:EDITOR_NAME}",
            "MODE": "${localEnv:MODE:fast}",
            "GH_TOKEN": "${localEnv:GH_TOKEN}",
            "PATH": "${containerEnv:PATH}:/more",
            "GONE": null,
          },
          "workspaceFolder": "/workspaces/app",
          "forwardPorts": [3000, "db:5432", "localhost:4000"],
          "appPort": "8001:8000",
          "runArgs": ["--privileged", "-e", "A=b", "--memory=1g", "-v", "/:/host"],
          "mounts": ["source=${localEnv:HOME}/.aws,target=/root/.aws,type=bind"],
          "features": {"example.test/features/go:1": {}},
          "initializeCommand": "touch ran",
        }
    """
    main, zones, text = initialised({CONTAINER: container})
    assert (main.image, main.memory, zones) == ("example.test/python:3", 1 << 30, {})
    expected = {"A": "b", "URL": "http://a.test//b", "N": "1", "EDITOR_NAME": "ed", "MODE": "fast"}
    assert (expected | {"LIB": f"{workspace}/lib:/opt"}).items() <= main.env.items()
    assert not {"GH_TOKEN", "PATH", "GONE"} & main.env.keys()
    assert main.ports == ((3000, 3000), (4000, 4000), (8001, 8000))
    assert not main.mounts
    assert not Path("ran").exists()
    for said in ("--privileged", "/host, /root/.aws", "go:1", "initializeCommand", "GH_TOKEN left"):
        assert said in text


def test_a_dockerfile_that_builds_as_it_is_is_named(workspace):
    container = '{"build": {"dockerfile": "Dockerfile", "context": ".."}}'
    main, _, _ = initialised({CONTAINER: container, ".devcontainer/Dockerfile": "FROM a\n"})
    assert main.dockerfile.path == workspace / ".devcontainer/Dockerfile"


def test_a_copy_has_the_builds_arguments_target_and_context_and_the_agent(workspace):
    container = """{"build": {
        "dockerfile": "Dockerfile", "context": "..", "target": "dev", "args": {"V": "3-alpine"}
    }}"""
    dockerfile = "# escape=\\\nARG V=2\nFROM a:${V} AS dev\nCOPY x /x\nFROM b AS release\n"
    main, _, _ = initialised(
        {CONTAINER: container, ".devcontainer/Dockerfile": dockerfile}, "codex", "--dockerfile"
    )
    assert main.dockerfile.path == workspace / "Dockerfile.agent"
    text = main.dockerfile.content.decode()
    assert text.startswith("# escape=\\\n")
    assert 'ARG V="3-alpine"\nFROM a:${V} AS dev\nCOPY x /x\n' in text
    assert "release" not in text
    assert "--from=node:24-alpine" in text
    assert text.endswith("npm install --global @openai/codex\n")


def test_no_file_is_replaced_and_none_is_left_behind():
    files = {".devcontainer.json": '{"image": "a"}', "Dockerfile.agent": "mine"}
    with pytest.raises(CrenelError, match=r"Dockerfile\.agent is already here"):
        initialised(files, "claude")
    assert Path("Dockerfile.agent").read_text() == "mine"
    assert not Path("agent.yaml").exists()


def test_one_of_several_can_be_chosen():
    files = {f".devcontainer/{name}/devcontainer.json": f'{{"image": "{name}"}}' for name in "ab"}
    main, _, text = initialised(files)
    assert main.image == "a"
    assert "b/devcontainer.json: not read" in text
    Path("agent.yaml").unlink()
    assert initialised({}, "--from", ".devcontainer/b/devcontainer.json")[0].image == "b"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"image": }', "not valid JSON"),
        ("[1]", "expected a map"),
        ('{"dockerComposeFile": "../../c.yml", "service": "a"}', "not in this folder"),
        ('{"dockerComposeFile": "c.yml", "service": "ap"}', "Did you mean app"),
    ],
)
def test_a_bad_file_is_named(text, message):
    with pytest.raises(CrenelError, match=message):
        initialised({CONTAINER: text, ".devcontainer/c.yml": "services: {app: {image: a}}"})


def test_an_imported_project_waits_for_trust_and_then_runs(crenel):
    image = postgres_image()
    compose = f"""\
        services:
          app:
            build: {{context: .., dockerfile: .devcontainer/Dockerfile, args: {{WORD: built}}}}
            command: sleep infinity
            network_mode: service:my_db
            environment: {{URL: "postgres://postgres:${{DB_PASSWORD}}@localhost:5432/postgres"}}
          my_db:
            image: {image}
            expose: [5432]
            environment: {{POSTGRES_PASSWORD: $DB_PASSWORD}}
            volumes: [../sql:/docker-entrypoint-initdb.d]
          unused: {{image: absent}}
    """
    container = """{
        "dockerComposeFile": ["c.yml"], "service": "app", "runServices": [], "forwardPorts": [5432]
    }"""
    write(
        {
            CONTAINER: container,
            ".devcontainer/c.yml": compose,
            ".devcontainer/.env": "DB_PASSWORD=hunter2",
            ".devcontainer/Dockerfile": f"FROM {image}\nARG WORD\nENV WORD=$WORD\n",
            "sql/a.sql": "create table seeded as select 42 as answer;",
        }
    )
    assert "next: crenel trust" in crenel("init").stderr
    assert "not trusted yet" in crenel("run", "--", "true").stderr
    script = 'echo $WORD; psql "$URL" -Atc "select answer from seeded"'
    done = crenel("run", "--trust", "--", "sh", "-c", script)
    assert done.stdout.split() == ["built", "42"], done.stderr
