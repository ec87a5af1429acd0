"""A real run that needs no account: a scripted agent, and stand-ins for its servers."""
