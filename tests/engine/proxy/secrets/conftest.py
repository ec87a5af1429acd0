from support.fake_secrets import guarded  # noqa: F401
