from support.grants import keyring, no_keyring  # noqa: F401
