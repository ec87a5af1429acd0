"""A real run that needs no account: a scripted agent, and mocks of its servers."""
