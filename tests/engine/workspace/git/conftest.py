from support.host_git import (  # noqa: F401
    linked,
    originals,
    repository,
    submodule,
    trap,
    upstream,
    user_config,
)
from support.isolated_git import isolate  # noqa: F401
from support.private_git import session, start  # noqa: F401
