"""Two fake secrets, and a proxy that knows them."""

import pytest

from crenel.engine.model.secret_name import SecretName
from crenel.engine.record.redaction.known_secrets import KnownSecrets

KEY, PASSWORD = "fake_9fQ2mZ7xLw4Kp8Rv3TnB6yHd", 'p@ss "w/rd"\\&+=é1'
DOTENV = f"PORT=3000\nSTRIPE_KEY={KEY}\nDB_PASSWORD='{PASSWORD}'\n"


def know_secrets(known=None):
    known = KnownSecrets() if known is None else known
    known.add(KEY, SecretName("STRIPE_KEY", ".env"))
    known.add(PASSWORD, SecretName("DB_PASSWORD", ".env"))
    return known


@pytest.fixture
def guarded(net):
    """Starts a proxy that knows the secrets. It takes what `net.proxy` takes."""

    def start(*rules, **fields):
        proxy = net.proxy(*rules, **fields)
        proxy.call(know_secrets, proxy.recorder.redactor.known)
        return proxy

    return start
