from support.grants import no_keyring  # noqa: F401
