from support.host_git import (  # noqa: F401
    linked,
    repository,
    submodule,
    trap,
    upstream,
    user_config,
)
