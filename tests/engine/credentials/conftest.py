from support.grants import keyring, no_keyring  # noqa: F401
from support.proxying import net  # noqa: F401
