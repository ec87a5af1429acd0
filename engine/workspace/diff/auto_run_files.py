"""Tells which files the host's tools may run without being asked to, or on a routine command."""

import re

_NAMES = {
    # Shells and version managers
    *(".envrc", ".autoenv", ".mise.toml", "mise.toml", ".mise.local.toml", "mise.local.toml"),
    *("flake.nix", "shell.nix", "devbox.json", ".bashrc", ".bash_profile", ".profile", ".zshrc"),
    # Editors and debuggers
    *(".exrc", ".nvim.lua", ".nvimrc", ".lazy.lua", ".vimrc", ".dir-locals.el", ".gdbinit"),
    *(".lldbinit", ".devcontainer.json", ".rprofile"),
    # Packages and builds
    *("package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "deno.json"),
    *("setup.py", "pyproject.toml", "conftest.py", "sitecustomize.py", "noxfile.py", "tox.ini"),
    *("build.rs", "gemfile", "rakefile", "composer.json", "pom.xml", "gradlew", "mvnw"),
    *("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"),
    *("makefile", "gnumakefile", "justfile", ".justfile", "taskfile.yml", "taskfile.yaml"),
    *("cmakelists.txt", "vagrantfile", "compose.yml", "compose.yaml"),
    *("docker-compose.yml", "docker-compose.yaml"),
    # Hooks and CI
    *(".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml"),
    *(".gitlab-ci.yml", ".travis.yml", "jenkinsfile", "azure-pipelines.yml", ".drone.yml"),
    "bitbucket-pipelines.yml",
    # Agents
    *(".mcp.json", "opencode.json", ".aider.conf.yml", "agent.yaml", "crenel.yaml"),
}
_PATHS = re.compile(
    r"""/\.(?:
        (?:husky|githooks|devcontainer|circleci|buildkite|woodpecker|run)/
        | (?:github|gitea|forgejo)/(?:workflows|actions)/
        | (?:vscode|zed)/(?:tasks|settings|launch|debug|mcp)\.json$
        | idea/(?:runconfigurations/|workspace\.xml$|watchertasks\.xml$)
        | (?:claude|gemini|codex|cursor)/(?:hooks|settings|config|mcp)
        | cargo/config
    )""",
    re.VERBOSE,
)


def host_may_run(path: str) -> bool:
    """Returns whether the host's tools may run this file. As on a Mac's disk, case is ignored."""
    path = f"/{path}".lower()
    name = path.rpartition("/")[2]
    return name in _NAMES or name.endswith(".code-workspace") or bool(_PATHS.search(path))
